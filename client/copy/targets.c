/* Chooses the targets of copies, and follows their room. */
#include "client/copy/targets.h"

#include "base/clock.h"
#include "base/json.h"
#include "client/cluster/probe_chain.h"

#define ROOM_AGE_MS_MAX 1000
/* Of a tier, which is left to the engines' puts between two looks at it. */
#define SPARE_SHARE 64
/* An object has an entry in the index, and so may its boundary. */
#define ENTRIES_PER_OBJECT 2

static bool is_target(const struct site *site, size_t slot)
{
    return site->servers[slot].standing == STANDING_TARGET;
}

static bool asks_all(const struct site *site)
{
    return site->view->serving_count <= SMALL_CLUSTER_MAX;
}

static enum cairn_status fail_for(struct site *site, size_t slot)
{
    if (slot == site->count)
        return FAIL(site->job->error, CAIRN_UNAVAILABLE, "no server can take the copies");
    return FAIL(site->job->error, CAIRN_UNAVAILABLE,
                "the copies need a server that cannot take "
                "them: %s",
                site->servers[slot].error.text);
}

/* A large cluster looks for a key only on its owner, so there is no stand-in for one that stays. */
static enum cairn_status find_owner(struct site *site, uint64_t key, size_t *owner)
{
    const struct weighted_id *ids = site->view ? site->view->weighted_ids : NULL;
    *owner = ids ? site->count : 0;
    for (size_t slot = 0; ids && slot < site->view->serving_count; slot++) {
        enum server_standing standing = site->servers[slot].standing;
        bool stays = standing != STANDING_GONE && standing != STANDING_LEAVING;
        if ((asks_all(site) ? is_target(site, slot) : stays) &&
            (*owner == site->count || rendezvous_precedes(&ids[slot], &ids[*owner], key)))
            *owner = slot;
    }
    return *owner < site->count && is_target(site, *owner) ? CAIRN_OK : fail_for(site, *owner);
}

enum cairn_status targets_find_owner(struct site *site, struct slice hash, size_t *slot)
{
    return find_owner(site, placement_key(hash), slot);
}

/* The owner of an anchor, or of a hot fork's branch, stays a candidate when other members leave.
 * But an anchor inside a block is among the hashes that the chain lacks. */
static bool will_be_asked(const struct layout *layout, const struct candidate_state *state)
{
    return state->anchor_tokens == EVERY_ANCHOR ||
           (state->anchor_tokens > 0 && state->anchor_tokens % layout->step_tokens == 0);
}

/* In the order in which a put would choose them. */
static void rank_probed(const struct site *site, const struct chain_probe *probed,
                        struct target_ranking *ranking)
{
    struct candidate_states states = probed->states;
    states.count = 0;
    for (size_t i = 0; i < probed->states.count; i++) {
        const struct candidate_state *state = &probed->states.all[i];
        if (will_be_asked(states.layout, state) && is_target(site, probed->subs[i]->slot) &&
            state->load_bytes != LOAD_OF_DRAINING)
            states.all[states.count++] = *state;
    }
    for (; states.count > 0; states.count--) {
        struct candidate_state *best = &states.all[choose_home(&states)];
        ranking->slots[ranking->count++] = view_find(site->view, best->weighted_id.id);
        *best = states.all[states.count - 1];
    }
}

static enum cairn_status rank_candidates(struct site *site, struct cairn_cache *cache,
                                         const struct cairn_chain *chain,
                                         struct target_ranking *ranking)
{
    struct call call = job_call(site->job, site->client);
    struct fanout fanout;
    struct chain_probe probed;
    enum cairn_status status = fanout_begin_on(&fanout, &call, site->view);
    fanout.cache = cache;
    if (status == CAIRN_OK)
        status = probe_chain(&probed, &fanout, PATIENCE_BRIEF, chain, TOKENS_MAX, 0, 0);
    if (status == CAIRN_OK) {
        probe_chain_teach_forks(&fanout, &probed);
        rank_probed(site, &probed, ranking);
    }
    fanout_end(&fanout);
    return job_end_call(site->job, &call, status);
}

/* If no candidate will do, the next owner of the prefix's first block does. Lookups ask it too. */
enum cairn_status targets_rank(struct site *site, struct cairn_cache *cache,
                               const struct cairn_chain *chain, struct target_ranking *ranking)
{
    ranking->count = 0;
    enum cairn_status status = site->view ? rank_candidates(site, cache, chain, ranking) : CAIRN_OK;
    if (status != CAIRN_OK || ranking->count > 0)
        return status;
    ranking->count = 1;
    return find_owner(site, branch_key(cache->layout, chain, 0), ranking->slots);
}

/* ---- Room. A status shows the whole server's only to an admin, and the tenant's to all. ---- */

struct room_limit {
    uint64_t used;
    uint64_t limit; /* UINT64_MAX if there is none, or it is not known */
};

static struct room_limit limit_of(const json_t *object, const char *used, const char *limit)
{
    bool is_known = json_is_integer(json_object_get(object, limit));
    return (struct room_limit){.used = field_count(object, used),
                               .limit = is_known ? field_count(object, limit) : UINT64_MAX};
}

/* The disk counts an object only once it is being written. */
static struct room_limit tier_of(const json_t *status)
{
    struct room_limit ram = limit_of(status, "ram_bytes", "ram_limit_bytes");
    if (strcmp(field_text(status, "disk"), "none") == 0)
        return ram;
    struct room_limit disk = limit_of(status, "disk_bytes", "disk_usable_bytes");
    uint64_t mean_bytes = MAX(ram.used, disk.used) / MAX(1, field_count(status, "objects"));
    disk.used += mean_bytes * field_count(status, "unwritten_objects");
    return disk;
}

static struct room_limit quota_of(const json_t *status)
{
    return limit_of(json_object_get(status, "tenant"), "bytes", "quota_bytes");
}

static bool fits(struct room_limit room, uint64_t more)
{
    return room.used + more <= room.limit - room.limit / SPARE_SHARE;
}

/* All that the job has copied since the server's status may have gone there. */
static bool has_room(const struct site *site, size_t slot, struct cairn_tally charge)
{
    const struct site_server *server = &site->servers[slot];
    uint64_t bytes = charge.bytes + site->job->charged_bytes - server->charged_bytes;
    return fits(tier_of(server->status), bytes) && fits(quota_of(server->status), bytes) &&
           fits(limit_of(server->status, "index_entries", "index_limit_entries"),
                ENTRIES_PER_OBJECT * charge.objects);
}

enum cairn_status target_check_room(struct site *site, size_t slot, struct cairn_tally charge)
{
    const struct site_server *server = &site->servers[slot];
    bool is_stale =
        monotonic_ns() - server->asked_ns > ROOM_AGE_MS_MAX * NS_PER_MS ||
        (server->charged_bytes != site->job->charged_bytes && !has_room(site, slot, charge));
    enum cairn_status status = is_stale ? site_refresh(site, slot) : CAIRN_OK;
    if (status != CAIRN_OK)
        return status;
    if (!is_target(site, slot))
        return fail_for(site, slot);
    if (has_room(site, slot, charge))
        return CAIRN_OK;
    return FAIL(site->job->error, CAIRN_FULL, "%s has too little room%s",
                site->view ? member_label(site->view->members[slot]) : "the server",
                fits(quota_of(server->status), charge.bytes) ? "" : " in the tenant's quota");
}

double targets_fair_share(const struct site *site, uint64_t bytes)
{
    double used = (double)bytes;
    double limit = 0;
    for (size_t slot = 0; slot < site->count; slot++) {
        if (!is_target(site, slot))
            continue;
        struct room_limit tier = tier_of(site->servers[slot].status);
        used += (double)tier.used;
        limit += (double)tier.limit;
    }
    return MIN(1, limit / MAX(1, used));
}
