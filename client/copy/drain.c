/*
 * A drain makes passes over all that a member has, until one finds that the others have it all, and
 * then retires the member. It keeps no state of its own, so any later drain goes on from there.
 */
#include "base/clock.h"
#include "base/json.h"
#include "client/copy/leaver.h"
#include "client/copy/pass.h"

/* Puts and deletes may never stop reaching the member. */
#define PASSES_MAX 4
/* A member may stop while it is told, as one does that has been drained at the same time. */
#define ANNOUNCEMENTS_MAX 4
#define WATCH_MS 500
#define RETRY_MS 250
/* Of a time limit: copying ends two such parts early, and flushing one. */
#define RESERVE_SHARE 10
#define RESERVE_MS_MAX 5000

struct member_drain {
    struct copy_job job;
    const struct copy_endpoint *cluster;
    struct site control; /* with the secret's own tenant */
    struct leaver leaver;
    size_t slot;     /* the leaver's, in `control` */
    json_t *marked;  /* its latest status since it was told to drain */
    bool has_begun;  /* it has been told so */
    bool is_alone;   /* the last pass found no target, so retiring would only lose the objects */
    uint64_t end_ns; /* of the time limit, or NEVER_NS */
    uint64_t reserve_ns;
    unsigned complete_passes;
    /* Of the last pass that went through all objects: */
    json_t *status_before_whole_pass;
    struct copy_progress whole_pass;
    /* Of the present pass: */
    struct site *tenants;
    size_t tenant_count;
    struct copy_pass pass;
};

static const struct site_server *leaver_of(const struct member_drain *drain)
{
    return &drain->control.servers[drain->slot];
}

static bool is_same_text(const json_t *a, const json_t *b, const char *name)
{
    return strcmp(field_text(a, name), field_text(b, name)) == 0;
}

/* A member that has restarted serves again, and is told anew. If it serves without a restart, an
 * operator has called the drain off. */
static enum cairn_status keep_draining(struct member_drain *drain)
{
    enum cairn_status status = site_refresh(&drain->control, drain->slot);
    const json_t *now = leaver_of(drain)->status;
    if (status != CAIRN_OK)
        return status;
    if (!drain->marked || !is_same_text(now, drain->marked, "boot_id"))
        status = leaver_change_state(&drain->leaver, &drain->control, DRAIN_FLAG_BEGIN);
    else if (strcmp(field_text(now, "state"), "serving") == 0)
        status = FAIL(drain->job.error, CAIRN_INVALID, "the drain was called off");
    if (status == CAIRN_OK) {
        json_decref(drain->marked);
        drain->marked = json_incref(leaver_of(drain)->status);
        drain->has_begun = true;
    }
    return status;
}

static enum cairn_status watch(void *context)
{
    struct member_drain *drain = context;
    bool is_due = monotonic_ns() - leaver_of(drain)->asked_ns > WATCH_MS * NS_PER_MS;
    return is_due ? keep_draining(drain) : CAIRN_OK;
}

static enum cairn_status survey(struct member_drain *drain, struct site *site, size_t *slot)
{
    enum cairn_status status = site_survey(site, &drain->leaver.record);
    if (status != CAIRN_OK)
        return status;
    *slot = view_find(site->view, drain->leaver.record.id);
    if (!site->servers[*slot].status)
        return FAIL(drain->job.error, CAIRN_UNAVAILABLE, "%s", site->servers[*slot].error.text);
    site->servers[*slot].standing = STANDING_LEAVING;
    return CAIRN_OK;
}

/* Only a member that is down is worth waiting for. */
static enum cairn_status check_others(struct member_drain *drain)
{
    const struct site *site = &drain->control;
    const char *reason = "it is the only member";
    enum cairn_status status = CAIRN_FULL;
    for (size_t slot = 0; status == CAIRN_FULL && slot < site->count; slot++) {
        reason = slot == drain->slot ? reason : site->servers[slot].error.text;
        status = site->servers[slot].standing == STANDING_DOWN ? CAIRN_UNAVAILABLE : status;
    }
    drain->is_alone = site_count_targets(site) == 0;
    return drain->is_alone
               ? FAIL(drain->job.error, status, "no other member can take its objects: %s", reason)
               : CAIRN_OK;
}

static enum cairn_status add_tenant(struct member_drain *drain, const char *name)
{
    struct copy_endpoint endpoint = *drain->cluster;
    struct site *site = &drain->tenants[drain->tenant_count++];
    json_auto_t *layouts = NULL;
    size_t slot;
    endpoint.config.tenant = name;
    enum cairn_status status = site_connect(site, &drain->job, &endpoint);
    if (status == CAIRN_OK && (status = survey(drain, site, &slot)) == CAIRN_OK &&
        (status = site_report(site, slot, OP_LAYOUTS, &layouts)) == CAIRN_OK)
        status = pass_add_routes(&drain->pass, site, slot, site, layouts);
    if (status != CAIRN_OK)
        error_prefix(drain->job.error, "the tenant %s", name);
    return status;
}

static enum cairn_status add_tenants(struct member_drain *drain)
{
    json_auto_t *tenants = NULL;
    enum cairn_status status = site_report(&drain->control, drain->slot, OP_TENANTS, &tenants);
    if (!(drain->tenants = calloc(json_array_size(tenants) + 1, sizeof *drain->tenants)))
        return FAIL_NO_MEMORY(drain->job.error);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(tenants); i++) {
        const json_t *tenant = json_array_get(tenants, i);
        if (field_count(tenant, "objects") > 0)
            status = add_tenant(drain, field_text(tenant, "name"));
    }
    return status;
}

static void end_pass(struct member_drain *drain)
{
    pass_free(&drain->pass);
    while (drain->tenant_count > 0)
        site_close(&drain->tenants[--drain->tenant_count]);
    free(drain->tenants);
    drain->tenants = NULL;
}

static uint64_t counter_growth(const json_t *before, const json_t *after, const char *name)
{
    return field_count(json_object_get(after, "counters"), name) -
           field_count(json_object_get(before, "counters"), name);
}

static bool has_received(const json_t *before, const json_t *after)
{
    return counter_growth(before, after, "puts") != 0 || !is_same_text(before, after, "boot_id");
}

/* A pass that is cut short has not yet confirmed all that an earlier one has moved. */
static void count_whole_pass(struct member_drain *drain)
{
    struct copy_progress *progress = drain->job.progress;
    const json_t *before = drain->status_before_whole_pass;
    const json_t *now = drain->marked;
    if (!before || !is_same_text(before, now, "boot_id"))
        return;
    struct cairn_tally listed = drain->whole_pass.listed;
    listed.objects += counter_growth(before, now, "puts");
    listed.bytes += counter_growth(before, now, "put_bytes");
    if (progress->pass == drain->whole_pass.pass ||
        listed.objects - drain->whole_pass.done.objects <
            progress->listed.objects - progress->done.objects) {
        progress->listed = listed;
        progress->done = drain->whole_pass.done;
    }
}

static bool is_used(const struct member_drain *drain, uint64_t id)
{
    bool is_found = false;
    VECTOR_FOREACH (route, &drain->pass.routes) {
        size_t slot = view_find(route->to->view, id);
        is_found |= slot < route->to->count && route->targets[slot].is_used;
    }
    return is_found;
}

/* A target may have lost its copies in a restart, or may be about to leave itself. */
static enum cairn_status check_targets(struct member_drain *drain)
{
    struct site *site = &drain->control;
    enum cairn_status status = CAIRN_OK;
    for (size_t slot = 0; status == CAIRN_OK && slot < site->count; slot++) {
        const struct site_server *server = &site->servers[slot];
        if (!is_used(drain, site->view->weighted_ids[slot].id))
            continue;
        json_auto_t *before = json_incref(server->status);
        status = site_refresh(site, slot);
        if (status == CAIRN_OK && (server->standing != STANDING_TARGET ||
                                   !is_same_text(before, server->status, "boot_id")))
            status = FAIL(drain->job.error, CAIRN_UNAVAILABLE, "%s has restarted, or is leaving",
                          member_label(site->view->members[slot]));
    }
    return status;
}

static enum cairn_status fail_for_room(struct member_drain *drain)
{
    const struct copy_progress *progress = drain->job.progress;
    return FAIL(drain->job.error, CAIRN_FULL,
                "the other members lack room for %s (%s); add a member, or let them evict with "
                "--evict",
                size_format(progress->listed.bytes - progress->done.bytes).text,
                drain->pass.outcomes.refusal_reason.text);
}

static bool has_unavailable_drive(const json_t *status)
{
    const json_t *drives = json_object_get(status, "drive_list");
    bool is_found = false;
    for (size_t i = 0; i < json_array_size(drives); i++)
        is_found |= strcmp(field_text(json_array_get(drives, i), "state"), "unavailable") == 0;
    return is_found;
}

/* An object on an unavailable drive misses like one that is gone, but it is still listed. The drive
 * may be back by now, so only another pass can tell the two apart. */
static enum cairn_status check_missed(struct member_drain *drain)
{
    struct cairn_tally missed = {0};
    VECTOR_FOREACH (route, &drain->pass.routes)
        tally_add(&missed, route->missed);
    if (missed.objects == 0)
        return CAIRN_OK;
    if (!has_unavailable_drive(leaver_of(drain)->status))
        return CAIRN_AGAIN;
    return FAIL(drain->job.error, CAIRN_DISK_ERROR,
                "the member has %s on a drive that is unavailable; bring the drive back, or do "
                "without them with --within",
                size_format(missed.bytes).text);
}

/* CAIRN_AGAIN if objects have arrived or gone meanwhile. */
static enum cairn_status run_pass(struct member_drain *drain)
{
    struct copy_pass *pass = &drain->pass;
    *pass = (struct copy_pass){
        .job = &drain->job, .moves_pins = true, .watch = watch, .context = drain};
    enum cairn_status status = survey(drain, &drain->control, &drain->slot);
    if (status != CAIRN_OK || (status = check_others(drain)) != CAIRN_OK ||
        (status = keep_draining(drain)) != CAIRN_OK)
        return status;
    json_auto_t *before = json_incref(leaver_of(drain)->status);
    pass_begin(pass, reported_contents(before));
    if ((status = add_tenants(drain)) != CAIRN_OK || (status = pass_run(pass)) != CAIRN_OK ||
        (status = pass_flush(pass)) != CAIRN_OK)
        return status;
    if (pass->pin_outcomes.failure != CAIRN_OK)
        return FAIL(drain->job.error, CAIRN_UNAVAILABLE, "%s",
                    pass->pin_outcomes.failure_reason.text);
    if (pass->pin_outcomes.refusal != CAIRN_OK && drain->end_ns == NEVER_NS)
        return FAIL(
            drain->job.error, CAIRN_FULL,
            "the other members lack room for a pin (%s); add a member, %sor unpin something",
            pass->pin_outcomes.refusal_reason.text,
            drain->job.settings->may_evict ? "" : "let them evict with --evict, ");
    if (pass->outcomes.failure != CAIRN_OK)
        return FAIL(drain->job.error, CAIRN_UNAVAILABLE, "%s", pass->outcomes.failure_reason.text);
    if (pass->outcomes.refusal != CAIRN_OK && !drain->job.settings->may_evict)
        return fail_for_room(drain);
    if ((status = check_targets(drain)) != CAIRN_OK || (status = keep_draining(drain)) != CAIRN_OK)
        return status;
    json_decref(drain->status_before_whole_pass);
    drain->status_before_whole_pass = json_incref(before);
    drain->whole_pass = *drain->job.progress;
    if ((status = check_missed(drain)) == CAIRN_OK &&
        has_received(before, leaver_of(drain)->status))
        status = CAIRN_AGAIN;
    return status == CAIRN_AGAIN && ++drain->complete_passes >= PASSES_MAX ? CAIRN_OK : status;
}

/* Another drain of the same member may have ended first. */
static bool has_retired(struct member_drain *drain)
{
    struct error reason = *drain->job.error;
    struct leaver now;
    bool is_retired = leaver_find(&now, &drain->control,
                                  member_id_format(drain->leaver.record.id).text) == CAIRN_OK &&
                      now.is_retired && now.record.id != 0;
    *drain->job.error = reason;
    return is_retired;
}

/* After failures it gives up once it has got no further for as long as one call may take. */
static enum cairn_status run_passes(struct member_drain *drain)
{
    struct copy_job *job = &drain->job;
    uint64_t patience_ns = drain->control.client->context.config.timeout_ms * NS_PER_MS;
    uint64_t advanced_ns = monotonic_ns();
    for (bool has_warned = false;; end_pass(drain)) {
        uint64_t copied = job->progress->copied.objects;
        enum cairn_status status = run_pass(drain);
        if (status == CAIRN_AGAIN || job->progress->copied.objects > copied)
            advanced_ns = monotonic_ns();
        if (status == CAIRN_AGAIN)
            continue;
        if (!status_is_transient(status) || !drain->has_begun ||
            (drain->end_ns == NEVER_NS && monotonic_ns() - advanced_ns > patience_ns))
            return status;
        if (has_retired(drain))
            return status;
        error_prefix(job->error, "trying again");
        if (!has_warned)
            job->settings->warn(job->error->text);
        has_warned = true;
        job->progress->phase = COPY_WAITING;
        if ((status = job_sleep(job, monotonic_ns() + RETRY_MS * NS_PER_MS)) != CAIRN_OK)
            return status;
    }
}

static enum cairn_status announce(struct member_drain *drain)
{
    enum cairn_status status = CAIRN_UNAVAILABLE;
    for (int i = 0; i < ANNOUNCEMENTS_MAX && status == CAIRN_UNAVAILABLE; i++)
        status = leaver_announce_retirement(&drain->leaver, &drain->control);
    if (status != CAIRN_OK)
        error_prefix(drain->job.error,
                     "the member is retired, but deletes may wait for it once it stops; repeat "
                     "this, or forget it with cairnctl members --forget");
    return status;
}

/* A failing disk is a common reason for a drain. It does not keep the member from retiring. */
static enum cairn_status retire(struct member_drain *drain)
{
    uint32_t flags = DRAIN_FLAG_RETIRE;
    /* At the time limit, the member may have restarted unnoticed. */
    flags |= drain->end_ns == NEVER_NS ? 0 : DRAIN_FLAG_BEGIN;
    drain->job.deadline_ns = NEVER_NS; /* late is better than not at all */
    enum cairn_status status = leaver_change_state(&drain->leaver, &drain->control, flags);
    if (status != CAIRN_OK && status != CAIRN_DISK_ERROR)
        return status;
    if (status != CAIRN_OK)
        drain->job.settings->warn("the member could not delete its objects from its disk; it will "
                                  "drop them if it comes back");
    drain->leaver.is_retired = true;
    return announce(drain);
}

static enum cairn_status drain_member(struct member_drain *drain)
{
    struct copy_job *job = &drain->job;
    enum cairn_status status =
        leaver_change_state(&drain->leaver, &drain->control, DRAIN_FLAG_BEGIN | SCOPE_FLAG_DRY_RUN);
    if (status == CAIRN_OK)
        status = run_passes(drain);
    if (status != CAIRN_OK && status != CAIRN_DENIED && has_retired(drain))
        status = CAIRN_OK;
    if (status == CAIRN_LATE && drain->is_alone)
        error_prefix(job->error, "no other member can take its objects");
    if (status == CAIRN_LATE && drain->has_begun && !drain->is_alone) {
        job->deadline_ns = drain->end_ns - drain->reserve_ns;
        count_whole_pass(drain);
        pass_flush(&drain->pass);
        job->settings->warn("the time is up, so the member retires with what is left");
        status = CAIRN_OK;
    }
    if (status == CAIRN_OK &&
        (drain->pass.outcomes.has_evicted || drain->pass.outcomes.refusal != CAIRN_OK))
        job->settings->warn("the other members lack room, so they have taken the best part, and "
                            "have evicted for it");
    if (status == CAIRN_OK && drain->pass.pin_outcomes.refusal != CAIRN_OK)
        job->settings->warn("the other members lack room for some pins, which are lost");
    if (status == CAIRN_OK)
        status = retire(drain);
    if (status != CAIRN_OK && drain->has_begun && !drain->leaver.is_retired &&
        status != CAIRN_INVALID)
        job->settings->warn("the member keeps its objects, and takes no new prompts until you "
                            "repeat this command or call it off with --cancel");
    return status;
}

enum cairn_status cairn_drain(const struct copy_endpoint *cluster, const char *member,
                              const struct copy_settings *settings, struct copy_progress *progress,
                              struct error *error)
{
    struct member_drain drain = {
        .job = job_create(settings, progress, error), .cluster = cluster, .end_ns = NEVER_NS};
    if (settings->within_ms > 0) {
        drain.end_ns = drain.job.started_ns + settings->within_ms * NS_PER_MS;
        drain.reserve_ns = MIN(settings->within_ms / RESERVE_SHARE, RESERVE_MS_MAX) * NS_PER_MS;
        drain.job.deadline_ns = drain.end_ns - 2 * drain.reserve_ns;
    }
    enum cairn_status status = site_connect(&drain.control, &drain.job, cluster);
    if (status == CAIRN_OK)
        status = leaver_find(&drain.leaver, &drain.control, member);
    if (status == CAIRN_OK && !drain.leaver.is_retired)
        status = drain_member(&drain);
    else if (status == CAIRN_OK && drain.leaver.record.id != 0)
        status = announce(&drain);
    progress->elapsed_ms = (monotonic_ns() - drain.job.started_ns) / NS_PER_MS;
    end_pass(&drain);
    json_decref(drain.marked);
    json_decref(drain.status_before_whole_pass);
    site_close(&drain.control);
    return status;
}

static void report_nothing(const struct copy_progress *progress)
{
    (void)progress;
}

enum cairn_status cairn_cancel_drain(const struct copy_endpoint *cluster, const char *member,
                                     struct error *error)
{
    static const atomic_bool NEVER = false;
    struct copy_settings settings = {.is_interrupted = &NEVER, .report = report_nothing};
    struct copy_progress progress;
    struct copy_job job = job_create(&settings, &progress, error);
    struct site site;
    struct leaver leaver;
    enum cairn_status status = site_connect(&site, &job, cluster);
    if (status == CAIRN_OK && (status = leaver_find(&leaver, &site, member)) == CAIRN_OK)
        status =
            leaver.is_retired
                ? FAIL(error, CAIRN_INVALID,
                       "%s is retired; if you start it again, it joins without objects", member)
                : leaver_change_state(&leaver, &site, 0);
    site_close(&site);
    return status;
}
