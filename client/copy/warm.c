/* Copies layouts from one server or cluster to another, in one pass. */
#include "base/clock.h"
#include "base/json.h"
#include "client/copy/pass.h"

static bool is_among(const json_t *layouts, const json_t *entry)
{
    bool is_found = false;
    for (size_t i = 0; i < json_array_size(layouts); i++)
        is_found |= strcmp(field_text(json_array_get(layouts, i), "fingerprint"),
                           field_text(entry, "fingerprint")) == 0;
    return is_found;
}

/* Each server says itself which of the layouts it has, and with which sizes. */
static enum cairn_status add_source(struct copy_pass *pass, struct site *from, size_t slot,
                                    struct site *to, const json_t *wanted,
                                    struct cairn_tally *reported)
{
    json_auto_t *layouts = NULL;
    enum cairn_status status = site_report(from, slot, OP_LAYOUTS, &layouts);
    for (size_t i = json_array_size(layouts); i-- > 0;) {
        const json_t *entry = json_array_get(layouts, i);
        if (is_among(wanted, entry))
            tally_add(reported, reported_contents(entry));
        else
            json_array_remove(layouts, i);
    }
    return status == CAIRN_OK ? pass_add_routes(pass, from, slot, to, layouts) : status;
}

static enum cairn_status plan_routes(struct copy_pass *pass, struct site *from, struct site *to,
                                     const json_t *layouts)
{
    struct cairn_tally reported = {0};
    enum cairn_status status = CAIRN_OK;
    for (size_t slot = 0; status == CAIRN_OK && slot < from->count; slot++) {
        const struct site_server *server = &from->servers[slot];
        struct error warning;
        if (server->status) {
            status = add_source(pass, from, slot, to, layouts, &reported);
        } else if (server->standing == STANDING_DOWN) {
            error_set(&warning, "a member of the source is left out: %s", server->error.text);
            pass->job->settings->warn(warning.text);
        }
    }
    for (size_t i = 0; status == CAIRN_OK && i < pass->routes.count; i++)
        status = route_take_fences(&pass->routes.items[i]);
    pass_begin(pass, reported);
    return status;
}

static enum cairn_status open_site(struct site *site, struct copy_job *job,
                                   const struct copy_endpoint *endpoint, const char *name)
{
    enum cairn_status status = site_connect(site, job, endpoint);
    if (status == CAIRN_OK)
        status = site_survey(site, NULL);
    if (status != CAIRN_OK)
        error_prefix(job->error, "%s", name);
    return status;
}

static enum cairn_status check_destination(const struct site *to)
{
    for (const struct site_server *server = to->servers; server < to->servers + to->count;
         server++) {
        if (server->standing != STANDING_TARGET)
            continue;
        if (strcmp(field_text(server->status, "role"), "read") == 0)
            return FAIL(to->job->error, CAIRN_DENIED,
                        "the destination: its secret has the role read, and copying needs write");
        if (!json_object_get(server->status, "ram_limit_bytes"))
            to->job->settings->warn("the destination shows its free room only to an admin, so it "
                                    "will evict if it is full");
        return CAIRN_OK;
    }
    return FAIL(to->job->error, CAIRN_UNAVAILABLE, "the destination can take no copies: %s",
                to->servers->error.text);
}

static enum cairn_status conclude(struct copy_pass *pass, enum cairn_status status)
{
    struct copy_job *job = pass->job;
    const struct copy_progress *progress = job->progress;
    if (status == CAIRN_VOIDED)
        return FAIL(job->error, status,
                    "a delete or purge in the destination has overtaken the copy; apply it to the "
                    "source too, or a repeated copy will bring the objects back");
    if (status != CAIRN_OK && status != CAIRN_LATE)
        return status;
    job->deadline_ns = NEVER_NS;
    if ((status = pass_flush(pass)) != CAIRN_OK)
        return status;
    if (pass->outcomes.refusal != CAIRN_OK && !job->settings->may_evict)
        return FAIL(job->error, CAIRN_FULL,
                    "the destination lacks room for %s (%s); it has the best part, and has evicted "
                    "nothing for it; --evict lets it",
                    size_format(progress->listed.bytes - progress->done.bytes).text,
                    pass->outcomes.refusal_reason.text);
    if (pass->outcomes.has_evicted || pass->outcomes.refusal != CAIRN_OK)
        job->settings->warn("the destination lacks room, so it has taken the best part, and has "
                            "evicted for it");
    return CAIRN_OK;
}

enum cairn_status cairn_copy(const struct copy_endpoint *from, const struct copy_endpoint *to,
                             const json_t *layouts, const struct copy_settings *settings,
                             struct copy_progress *progress, struct error *error)
{
    struct copy_job job = job_create(settings, progress, error);
    struct copy_pass pass = {.job = &job};
    struct site source = {0};
    struct site destination = {0};
    enum cairn_status status = open_site(&source, &job, from, "the source");
    if (status == CAIRN_OK)
        status = open_site(&destination, &job, to, "the destination");
    if (status == CAIRN_OK && (status = check_destination(&destination)) == CAIRN_OK)
        status = plan_routes(&pass, &source, &destination, layouts);
    if (settings->within_ms > 0)
        job.deadline_ns = job.started_ns + settings->within_ms * NS_PER_MS;
    if (status == CAIRN_OK)
        status = conclude(&pass, pass_run(&pass));
    progress->elapsed_ms = (monotonic_ns() - job.started_ns) / NS_PER_MS;
    pass_free(&pass);
    site_close(&destination);
    site_close(&source);
    return status;
}
