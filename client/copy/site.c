/* The servers at one end of a copy, and where each of them stands. */
#include "client/copy/site.h"

#include "base/clock.h"
#include "base/json.h"
#include "client/cluster/absences.h"
#include "client/cluster/admission.h"
#include "client/cluster/discovery.h"
#include "client/single/operations.h"

enum cairn_status site_connect(struct site *site, struct copy_job *job,
                               const struct copy_endpoint *endpoint)
{
    struct cairn_config config = endpoint->config;
    config.flags |= CAIRN_CONNECT_LAZY;
    *site = (struct site){.job = job};
    enum cairn_status status = cairn_connect(endpoint->address, &config, &site->client);
    return status == CAIRN_OK ? CAIRN_OK : FAIL(job->error, status, "%s", cairn_last_error());
}

/* Only the backend for one server watches a server's liveness. */
bool site_is_cluster(const struct site *site)
{
    return !site->client->backend->liveness;
}

static void forget_servers(struct site *site)
{
    for (size_t slot = 0; slot < site->count; slot++)
        json_decref(site->servers[slot].status);
    free(site->servers);
    if (site->view)
        view_return(CONTAINER_OF(site->client->backend, struct cluster, backend), site->view);
    *site = (struct site){.job = site->job, .client = site->client};
}

void site_close(struct site *site)
{
    forget_servers(site);
    cairn_close(site->client);
    site->client = NULL;
}

enum cairn_status site_run(struct site *site, size_t slot, struct cairn_cache *cache,
                           subrequest_fn *run, void *context)
{
    struct call call = job_call(site->job, site->client);
    if (!site->view) {
        struct subrequest only = {.cache = cache};
        return job_end_call(site->job, &call, run(&call, &only, context));
    }
    struct fanout fanout;
    enum cairn_status status = fanout_begin_on(&fanout, &call, site->view);
    fanout.cache = cache;
    if (status == CAIRN_OK) {
        status = run_admitted_on(&fanout, fanout_add(&fanout, slot), PATIENCE_FULL, run, context);
        call.error = fanout.subs->error;
    }
    fanout_end(&fanout);
    return job_end_call(site->job, &call, status);
}

struct wanted_report {
    enum op op;
    json_t **report;
};

static enum cairn_status fetch_report(struct call *call, struct subrequest *sub, void *context)
{
    const struct wanted_report *wanted = context;
    return fetch_json(call, &(struct report_args){.op = wanted->op},
                      wanted->report ? wanted->report : &sub->report);
}

enum cairn_status site_report(struct site *site, size_t slot, enum op op, json_t **report)
{
    *report = NULL;
    return site_run(site, slot, NULL, fetch_report,
                    &(struct wanted_report){.op = op, .report = report});
}

static enum cairn_status fetch_page(struct call *call, struct subrequest *sub, void *list)
{
    (void)sub;
    return server_list(call, list);
}

enum cairn_status site_list(struct site *site, size_t slot, struct list_args *list)
{
    enum cairn_status status = site_run(site, slot, list->cache, fetch_page, list);
    /* The cursor is from before a restart. */
    return status == CAIRN_INVALID && list->cursor != 0 ? CAIRN_UNAVAILABLE : status;
}

static const char *label_of(const struct site *site, size_t slot)
{
    return site->view ? member_label(site->view->members[slot]) : "the server";
}

/* Takes the status over. */
static void note_status(struct site *site, size_t slot, json_t *status)
{
    struct site_server *server = &site->servers[slot];
    const char *state = field_text(status, "state");
    const char *label = label_of(site, slot);
    json_decref(server->status);
    *server = (struct site_server){.standing = STANDING_TARGET,
                                   .status = status,
                                   .asked_ns = monotonic_ns(),
                                   .charged_bytes = site->job->charged_bytes};
    if (site->view && slot >= site->view->serving_count)
        server->standing = FAIL(&server->error, STANDING_GONE, "%s is away", label);
    else if (!*state)
        server->standing = FAIL(&server->error, STANDING_UNFIT,
                                "%s is too old to keep a copy's age and tag", label);
    else if (strcmp(state, "serving") != 0)
        server->standing = FAIL(&server->error, STANDING_LEAVING, "%s is %s", label, state);
    else if (strcmp(field_text(status, "disk"), "failing") == 0)
        server->standing = FAIL(&server->error, STANDING_UNFIT, "%s has a failing disk", label);
}

enum cairn_status site_refresh(struct site *site, size_t slot)
{
    json_t *report;
    enum cairn_status status = site_report(site, slot, OP_STATUS, &report);
    if (status == CAIRN_OK) {
        note_status(site, slot, report);
    } else {
        site->servers[slot].standing = STANDING_DOWN;
        site->servers[slot].error = *site->job->error;
    }
    return status;
}

/* A member that does not answer is down if deletes would wait for it. */
static enum cairn_status find_down(struct site *site, struct call *call)
{
    struct comparison comparison;
    struct absence absence;
    enum cairn_status status = comparison_begin(&comparison, call, site->view);
    if (status == CAIRN_OK)
        status = comparison_ask_all(&comparison, PATIENCE_BRIEF);
    if (status == CAIRN_OK)
        status = absences_forget_crashed(&comparison);
    for (size_t cursor = 0; status == CAIRN_OK && absences_next(&comparison, &cursor, &absence);) {
        size_t slot = view_find(site->view, absence.id);
        if (slot < site->view->serving_count)
            site->servers[slot].standing = STANDING_DOWN;
    }
    comparison.known.count = 0; /* this only looks, so no server is to hear of it */
    comparison_end(&comparison);
    return status;
}

static enum cairn_status survey_members(struct site *site, struct call *call)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin_on(&fanout, call, site->view);
    if (status == CAIRN_OK && (status = find_down(site, call)) == CAIRN_OK) {
        fanout_add_first(&fanout, site->count);
        run_admitted(&fanout, PATIENCE_HALF, fetch_report,
                     &(struct wanted_report){.op = OP_STATUS});
        status = fanout_any(&fanout);
    }
    FOR_EACH_SUBREQUEST (sub, &fanout) {
        if (sub->status == CAIRN_OK)
            note_status(site, sub->slot, json_incref(sub->report));
        else
            site->servers[sub->slot].error = sub->error;
    }
    fanout_end(&fanout);
    return status;
}

static enum cairn_status take_view(struct site *site, struct call *call,
                                   const struct member_record *extra)
{
    enum cairn_status status = discovery_take_view(call, &site->view);
    if (status != CAIRN_OK || !extra || view_find(site->view, extra->id) < site->view->count)
        return status;
    struct member_record away = *extra;
    away.is_away = true;
    struct cluster_view *extended = view_extend(cluster_of(call), site->view, &away);
    view_return(cluster_of(call), site->view);
    site->view = extended;
    return extended ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
}

enum cairn_status site_survey(struct site *site, const struct member_record *extra)
{
    forget_servers(site);
    struct call call = job_call(site->job, site->client);
    enum cairn_status status = site_is_cluster(site) ? take_view(site, &call, extra) : CAIRN_OK;
    if (status != CAIRN_OK)
        return job_end_call(site->job, &call, status);
    size_t count = site->view ? site->view->count : 1;
    if (!(site->servers = calloc(count + 1, sizeof *site->servers)))
        return FAIL_NO_MEMORY(site->job->error);
    site->count = count;
    return site->view ? job_end_call(site->job, &call, survey_members(site, &call))
                      : site_refresh(site, 0);
}

size_t site_count_targets(const struct site *site)
{
    size_t count = 0;
    for (size_t slot = 0; slot < site->count; slot++)
        count += site->servers[slot].standing == STANDING_TARGET;
    return count;
}

enum cairn_status site_create_cache(struct site *site, const json_t *entry,
                                    struct cairn_cache **cache)
{
    VECTOR(struct cairn_shard_size) sizes = {0};
    const json_t *groups = json_object_get(entry, "sizes");
    for (uint32_t group = 0; group < json_array_size(groups); group++) {
        const json_t *shards = json_array_get(groups, group);
        const json_t *fields =
            json_array_get(json_object_get(json_object_get(entry, "layout"), "groups"), group);
        bool is_declared = field_count(fields, "bytes") == 0 &&
                           strcmp(field_text(fields, "kind"), group_kind_name(GROUP_BLOB)) != 0;
        for (uint32_t shard = 0; is_declared && shard < json_array_size(shards); shard++) {
            const json_t *bytes = json_array_get(shards, shard);
            if (json_is_integer(bytes))
                VECTOR_PUSH(&sizes, (struct cairn_shard_size){
                                        .group = group,
                                        .shard = shard,
                                        .bytes = (uint64_t)json_integer_value(bytes)});
        }
    }
    char *json = json_dumps(json_object_get(entry, "layout"), JSON_COMPACT);
    struct open_args open = {.json = json, .sizes = sizes.items, .size_count = sizes.count};
    enum cairn_status status = json && !sizes.failed ? cache_create(&open, cache, site->job->error)
                                                     : FAIL_NO_MEMORY(site->job->error);
    if (status == CAIRN_OK)
        (*cache)->client = site->client;
    free(json);
    VECTOR_FREE(&sizes);
    return status;
}
