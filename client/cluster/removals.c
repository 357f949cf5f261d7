/*
 * A put may be copying an object from a member that a delete has yet to reach to one that it has
 * passed. So a round that removes anything is followed by another, which voids or removes the copy.
 */
#include "client/cluster/removals.h"

#include "client/cache.h"
#include "client/cluster/discovery.h"
#include "client/cluster/objects.h"

/* Puts of other clients, begun after the call, could keep it going for ever. */
#define ROUNDS_MAX 3

struct round {
    const struct removal *removal;
    struct question question;
};

static enum cairn_status remove_at(struct call *call, struct cairn_cache *cache, struct leg *leg,
                                   void *context)
{
    struct round *round = context;
    enum cairn_status status = round->removal->remove(call, cache, leg, round->removal->context);
    return status == CAIRN_OK ? survey_member(call, cache, leg, &round->question) : status;
}

static enum cairn_status judge(const struct fanout *fanout)
{
    enum cairn_status status = fanout_all(fanout);
    const struct leg *missed = NULL;
    size_t count = 0;
    FOR_EACH_LEG(leg, fanout)
    {
        count += leg->status != CAIRN_OK;
        missed = !missed && leg->status != CAIRN_OK ? leg : missed;
    }
    if (!missed || !status_is_absence(status) || count == fanout->count)
        return status;
    return FAIL(&fanout->call->error, CAIRN_INCOMPLETE,
                "%zu of %zu members could not be reached, first %s (%s); "
                "repeat this once they are back%s",
                count, fanout->count, member_id_format(missed->member->record.id).text,
                missed->error.text,
                fanout->call->client->cluster->url.kind == CLUSTER_ETCD
                    ? ", or forgotten with cairnctl members --forget"
                    : "");
}

/* Other clients tell the servers of the newest member that they know, whom our view may lack. */
static enum cairn_status run_round(struct call *call, const struct removal *removal,
                                   uint64_t *unknown_join)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, removal->cache);
    *removal->has_removed = false;
    *unknown_join = 0;
    if (status == CAIRN_OK) {
        fanout_add_first(&fanout, fanout.view->count);
        fanout_run(&fanout, PATIENCE_FULL, remove_at, &(struct round){removal, {fanout.view}});
        status = judge(&fanout);
    }
    for (size_t i = 0; status == CAIRN_OK && i < fanout.count; i++) {
        uint64_t join = fanout.legs[i].surveyed->survey.newest_join;
        *unknown_join = MAX(*unknown_join, join > fanout.view->revision ? join : 0);
    }
    fanout_end(&fanout);
    return status;
}

enum cairn_status remove_everywhere(struct call *call, const struct removal *removal)
{
    uint64_t checked_join = 0;
    for (unsigned round = 1;; round++) {
        uint64_t unknown_join;
        enum cairn_status status = run_round(call, removal, &unknown_join);
        if (status != CAIRN_OK)
            return status;
        if (unknown_join > checked_join) {
            checked_join = unknown_join;
            if ((status = discovery_refresh(call)) == CAIRN_OK)
                continue;
            error_prefix(&call->error, "a server has joined that this client cannot learn of");
            return status == CAIRN_CANCELLED ? status : CAIRN_INCOMPLETE;
        }
        if (!*removal->has_removed || round >= ROUNDS_MAX)
            return CAIRN_OK;
    }
}

enum cairn_status delete_across(struct call *call, const struct batch_call *request)
{
    struct census census;
    struct removal removal = {request->cache, census_member, &census, &census.has_found};
    enum cairn_status status = census_begin(&census, request, OP_DELETE)
                                   ? remove_everywhere(call, &removal)
                                   : FAIL_NO_MEMORY(&call->error);
    if (status == CAIRN_OK)
        census_report(&census, call);
    census_end(&census);
    return status;
}

struct purging {
    _Atomic uint64_t deleted;
    atomic_bool has_removed;
};

static enum cairn_status purge_at(struct call *call, struct cairn_cache *cache, struct leg *leg,
                                  void *context)
{
    (void)leg;
    struct purging *purging = context;
    uint64_t deleted = 0;
    enum cairn_status status = purge_cache(call, &(struct cache_arguments){cache, &deleted});
    purging->deleted += deleted;
    if (deleted > 0)
        purging->has_removed = true;
    return status;
}

enum cairn_status purge_across(struct call *call, void *arguments)
{
    const struct cache_arguments *purge = arguments;
    struct purging purging = {0};
    enum cairn_status status = remove_everywhere(
        call, &(struct removal){purge->cache, purge_at, &purging, &purging.has_removed});
    if (purge->deleted)
        *purge->deleted = purging.deleted;
    return status;
}
