/* A flush in a cluster. It goes to every member that serves, or that has puts of this client. */
#include "client/cluster/admission.h"
#include "client/cluster/operations.h"
#include "client/single/operations.h"

struct flush_state {
    struct receipt_round round;
    const struct subrequest *_Atomic with_loss; /* any one of them */
};

static enum cairn_status flush_at(struct call *call, struct subrequest *sub, void *context)
{
    struct flush_state *flush = context;
    bool has_lost = false;
    enum cairn_status status = server_flush_round(call, sub->cache, &flush->round, &has_lost);
    if (has_lost)
        flush->with_loss = sub;
    return status;
}

/* A list or DNS may still name a member that was retired or forgotten, and has stopped. */
static bool has_left(const struct fanout *fanout, const struct subrequest *sub)
{
    if (sub->status != CAIRN_UNAVAILABLE)
        return false;
    if (sub->slot >= fanout->view->serving_count)
        return true;
    admissions_refresh(fanout, PATIENCE_HALF);
    struct cluster *cluster = cluster_of(fanout->call);
    bool is_forgotten = false;
    bool is_needed = false;
    pthread_mutex_lock(&cluster->mutex);
    FOR_EACH_PEER (peer, &cluster->known) {
        if (peer->placement_id == sub->member->record.id) {
            is_forgotten |= peer_is_forgotten(peer);
            is_needed |= peer_is_needed(peer);
        }
    }
    pthread_mutex_unlock(&cluster->mutex);
    return is_forgotten && !is_needed;
}

/* A loss is reported only once, so it goes before any other failure. Puts on a member that is away
 * or has left count as lost. Otherwise no flush could succeed until that member came back. */
static enum cairn_status conclude_flush(struct fanout *fanout, struct flush_state *flush)
{
    const struct cluster_view *view = fanout->view;
    struct call *call = fanout->call;
    bool has_answer = fanout_any(fanout) == CAIRN_OK;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (has_answer && !receipt_round_has_member(&flush->round, sub->member->record.id) &&
            has_left(fanout, sub))
            sub->status = CAIRN_OK;
    }
    enum cairn_status status = fanout_all(fanout);
    for (size_t i = 0; i < flush->round.count; i++) {
        uint64_t id = flush->round.all[i].placement_id;
        size_t slot = view_find(view, id);
        const struct subrequest *sub = slot < view->count ? fanout_add(fanout, slot) : NULL;
        if (sub && !has_left(fanout, sub))
            continue;
        receipt_round_settle(&flush->round, id);
        status = FAIL(&call->error, CAIRN_UNAVAILABLE,
                      "puts since the last flush may be lost: %s has left the cluster; store them "
                      "again",
                      sub ? member_label(sub->member) : "a server that had them");
    }
    const struct subrequest *with_loss = flush->with_loss;
    if (with_loss)
        call->error = with_loss->error;
    return with_loss ? with_loss->status : status;
}

enum cairn_status cluster_flush(struct call *call, struct cairn_cache *cache)
{
    struct flush_state flush = {0};
    struct fanout fanout;
    /* First, so that the view is no older than any receipt. */
    enum cairn_status status = begin_receipt_round(call, cache, &flush.round);
    if (status != CAIRN_OK)
        return status;
    status = fanout_begin(&fanout, call, cache);
    for (size_t slot = 0; status == CAIRN_OK && slot < fanout.view->count; slot++) {
        if (slot < fanout.view->serving_count ||
            receipt_round_has_member(&flush.round, fanout.view->members[slot]->record.id))
            fanout_add(&fanout, slot);
    }
    if (status == CAIRN_OK) {
        fanout_run(&fanout, PATIENCE_FULL, flush_at, &flush);
        status = conclude_flush(&fanout, &flush);
    }
    fanout_end(&fanout);
    receipt_round_end(&flush.round);
    return status;
}
