/* Reads the members' lists of each other, and tells each what it lacks. */
#include "client/cluster/peers.h"

#include "base/json.h"
#include "client/single/rpc.h"

#include <stdio.h>

void peer_forget(struct peer *peer)
{
    /* The time is above what other tenants' lists have, which this client cannot see. */
    uint64_t latest = MAX(peer->forgotten_at, peer->emptied_at);
    peer->forgotten_at = MAX((uint64_t)time(NULL), latest + (latest < UINT64_MAX));
}

/* Only a lack of memory fails it. */
static enum cairn_status learn(struct comparison *comparison, const struct peer_list *more)
{
    bool has_news = false;
    FOR_EACH_PEER (peer, more)
        has_news |= peer_list_lacks(&comparison->known, peer);
    struct error error;
    enum cairn_status status =
        has_news ? peer_list_merge(&comparison->known, more, &error) : CAIRN_OK;
    comparison->is_full |= status == CAIRN_LIMIT;
    return status == CAIRN_NO_MEMORY ? FAIL_NO_MEMORY(&comparison->fanout.call->error) : CAIRN_OK;
}

/* etcd may lose its roster, so the lists also get the members that this client has not reached. */
static enum cairn_status learn_roster(struct comparison *comparison)
{
    const struct cluster_view *view = comparison->fanout.view;
    struct peer_list roster = {.count = 0, .peers = calloc(view->count, sizeof *roster.peers)};
    if (!roster.peers)
        return FAIL_NO_MEMORY(&comparison->fanout.call->error);
    for (size_t slot = 0; slot < view->count; slot++) {
        const struct member *member = view->members[slot];
        if (member->record.disk != DISK_PRESENT)
            continue;
        struct peer *peer = &roster.peers[roster.count++];
        *peer = (struct peer){
            .id = member->record.id, .placement_id = member->record.id, .flags = PEER_HAS_DISK};
        snprintf(peer->address, sizeof peer->address, "%s", member_label(member));
    }
    qsort(roster.peers, roster.count, sizeof *roster.peers, compare_ids);
    enum cairn_status status = learn(comparison, &roster);
    free(roster.peers);
    return status;
}

enum cairn_status comparison_begin(struct comparison *comparison, struct call *call,
                                   struct cluster_view *view)
{
    struct cluster *cluster = cluster_of(call);
    *comparison = (struct comparison){0};
    enum cairn_status status = fanout_begin_on(&comparison->fanout, call, view);
    if (status != CAIRN_OK)
        return status;
    comparison->named_count = comparison->fanout.view->count;
    pthread_mutex_lock(&cluster->mutex);
    status = learn(comparison, &cluster->known);
    pthread_mutex_unlock(&cluster->mutex);
    return status == CAIRN_OK ? learn_roster(comparison) : status;
}

void comparison_end(struct comparison *comparison)
{
    struct cluster *cluster = cluster_of(comparison->fanout.call);
    pthread_mutex_lock(&cluster->mutex);
    peer_list_merge(&cluster->known, &comparison->known, &(struct error){{0}});
    pthread_mutex_unlock(&cluster->mutex);
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        if (sub->peers) {
            free(sub->peers->list.peers);
            free(sub->peers->marks.peers);
        }
        free(sub->peers);
    }
    free(comparison->known.peers);
    fanout_end(&comparison->fanout);
    if (!cluster->discovery)
        members_reap(cluster);
}

static enum cairn_status ask_old_server(struct call *call, const struct subrequest *sub,
                                        struct peers_answer *answer)
{
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, NULL, OP_STATUS, NULL);
    if (status != CAIRN_OK)
        return status;
    struct slice text = read_string(&rpc.reply);
    json_t *report = json_loadb((const char *)text.data, text.bytes, 0, NULL);
    bool has_disk = strcmp(field_text(report, "disk"), "none") != 0;
    uint64_t boot_id = rpc.conn->server.boot_id;
    *answer = (struct peers_answer){.id = has_disk ? sub->member->record.id : boot_id,
                                    .boot_id = boot_id,
                                    .flags = has_disk ? PEERS_REPLY_HAS_DISK : 0,
                                    .keeps_no_list = true,
                                    .has_objects = field_count(report, "objects") > 0};
    if (!report)
        reader_fail(&rpc.reply);
    json_decref(report);
    return rpc_end(&rpc, call);
}

static enum cairn_status ask_member(struct call *call, struct subrequest *sub, void *context)
{
    (void)context;
    struct peers_answer *answer = sub->peers = calloc(1, sizeof *answer);
    if (!answer)
        return FAIL_NO_MEMORY(&call->error);
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, NULL, OP_PEERS, NULL);
    if (status != CAIRN_OK)
        return status == CAIRN_UNSUPPORTED ? ask_old_server(call, sub, answer) : status;
    answer->boot_id = rpc.conn->server.boot_id;
    answer->id = read_u64(&rpc.reply);
    answer->flags = read_u32(&rpc.reply);
    if (!peer_list_parse(&answer->list, read_string(&rpc.reply)) ||
        !peer_list_parse(&answer->marks, read_string(&rpc.reply)) || answer->id == 0)
        reader_fail(&rpc.reply);
    return rpc_end(&rpc, call);
}

const struct peers_answer *answer_of_member(const struct subrequest *sub)
{
    return sub->peers && sub->peers->is_merged && !sub->peers->is_unknown_server ? sub->peers
                                                                                 : NULL;
}

struct subrequest *comparison_find_member(const struct comparison *comparison,
                                          uint64_t placement_id)
{
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        if (sub->member->record.id == placement_id)
            return sub;
    }
    return NULL;
}

struct subrequest *comparison_find_server(const struct comparison *comparison, uint64_t id)
{
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        if (answer_of_member(sub) && sub->peers->id == id)
            return sub;
    }
    return NULL;
}

/* An admin who has never seen a server answer can only forget its id in placement. */
static void inherit_forgotten(const struct peer_list *known, struct peer *peer)
{
    const struct peer *stand_in = peer_list_find(known, peer->placement_id);
    if (stand_in && peer_is_forgotten(stand_in))
        peer->forgotten_at = MAX(peer->forgotten_at, stand_in->forgotten_at);
}

static enum cairn_status note_answer(struct comparison *comparison, const struct subrequest *sub)
{
    const struct peers_answer *answer = sub->peers;
    const struct peer *old = peer_list_find(&comparison->known, answer->id);
    struct peer seen = old ? *old : (struct peer){.id = answer->id};
    if (seen.boot_id != answer->boot_id) {
        seen.version++;
        seen.boot_id = answer->boot_id;
        seen.placement_id = sub->member->record.id;
        seen.flags = (answer->flags & PEERS_REPLY_HAS_DISK ? PEER_HAS_DISK : 0) |
                     (answer->keeps_no_list ? PEER_KEEPS_NO_LIST : 0);
        snprintf(seen.address, sizeof seen.address, "%s", member_label(sub->member));
    }
    if (!old)
        inherit_forgotten(&comparison->known, &seen);
    if (answer->flags & PEERS_REPLY_IS_RETIRED && !peer_is_forgotten(&seen))
        peer_forget(&seen);
    if (answer->keeps_no_list && !answer->has_objects)
        seen.emptied_at = MAX(seen.emptied_at, seen.forgotten_at);
    struct peer *stand_in = peer_list_find(&comparison->known, sub->member->record.id);
    if (stand_in && stand_in->id != seen.id) {
        stand_in->emptied_at = MAX(stand_in->emptied_at, stand_in->forgotten_at);
        stand_in->version += !(stand_in->flags & PEER_IS_REPLACED);
        stand_in->flags |= PEER_IS_REPLACED;
    }
    return learn(comparison, &(struct peer_list){.count = 1, .peers = &seen});
}

static bool has_new_answer(const struct subrequest *sub)
{
    return sub->status == CAIRN_OK && sub->peers && !sub->peers->is_merged;
}

enum cairn_status comparison_ask(struct comparison *comparison, enum patience patience)
{
    struct fanout *fanout = &comparison->fanout;
    fanout_run(fanout, patience, ask_member, NULL);
    enum cairn_status status =
        call_is_cancelled(fanout->call) ? call_check(fanout->call) : CAIRN_OK;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (status != CAIRN_OK || !has_new_answer(sub))
            continue;
        sub->peers->is_unknown_server = sub->slot >= comparison->named_count &&
                                        !peer_list_find(&comparison->known, sub->peers->id);
        if (!sub->peers->is_unknown_server &&
            (status = learn(comparison, &sub->peers->list)) == CAIRN_OK)
            status = learn(comparison, &sub->peers->marks);
    }
    FOR_EACH_PEER (peer, &comparison->known)
        inherit_forgotten(&comparison->known, peer);
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (status != CAIRN_OK || !has_new_answer(sub))
            continue;
        sub->peers->is_merged = true;
        if (!sub->peers->is_unknown_server)
            status = note_answer(comparison, sub);
    }
    return status;
}

/* A client that was given only TLS addresses does not connect in the clear to a listed peer. */
static struct member_record record_of_peer(const struct cluster_url *url, const struct peer *peer)
{
    bool needs_tls = url->kind != CLUSTER_ETCD;
    bool has_tls = url->kind == CLUSTER_ETCD;
    for (size_t i = 0; i < url->count; i++) {
        needs_tls &= url->addresses[i].scheme == SCHEME_TLS;
        has_tls |= url->addresses[i].scheme == SCHEME_TLS;
    }
    struct member_record record = {.id = peer->placement_id, .is_away = true, .is_unnamed = true};
    record.address_count =
        address_parse(record.addresses, peer->address, &(struct error){{0}}) == CAIRN_OK &&
        (record.addresses->scheme == SCHEME_TLS ? has_tls : !needs_tls);
    return record;
}

enum cairn_status comparison_add_peers(struct comparison *comparison, const struct peer_list *list,
                                       size_t count_max)
{
    struct fanout *fanout = &comparison->fanout;
    const struct cluster_url *url = &cluster_of(fanout->call)->url;
    for (size_t i = 0; i < list->count && count_max > 0; i++) {
        const struct peer *peer = peer_list_find(&comparison->known, list->peers[i].id);
        if (!peer || !peer_is_needed(peer) || comparison_find_server(comparison, peer->id) ||
            comparison_find_member(comparison, peer->placement_id))
            continue;
        size_t slot = view_find(fanout->view, peer->placement_id);
        if (slot == fanout->view->count) {
            struct member_record record = record_of_peer(url, peer);
            if (!fanout_extend_view(fanout, &record))
                return FAIL_NO_MEMORY(&fanout->call->error);
        }
        fanout_add(fanout, slot);
        count_max--;
    }
    return CAIRN_OK;
}

enum cairn_status comparison_ask_all(struct comparison *comparison, enum patience patience)
{
    struct fanout *fanout = &comparison->fanout;
    enum cairn_status status = CAIRN_OK;
    fanout_add_first(fanout, fanout->view->count);
    for (size_t asked = 0; status == CAIRN_OK && asked < fanout->count;) {
        asked = fanout->count;
        if ((status = comparison_ask(comparison, patience)) == CAIRN_OK)
            status = comparison_add_peers(comparison, &comparison->known,
                                          MEMBERS_MAX + PEERS_MAX - fanout->count);
    }
    return status;
}

const struct peer *comparison_missing_witness(const struct comparison *comparison,
                                              const struct subrequest *sub)
{
    const struct peers_answer *answer = sub->peers;
    const struct peer *own = peer_list_find(&comparison->known, answer->id);
    const struct peer *missing = NULL;
    if (answer->flags & PEERS_REPLY_IS_CONFIRMED || !(answer->flags & PEERS_REPLY_HAS_DISK) ||
        (own && peer_is_forgotten(own)))
        return NULL;
    FOR_EACH_PEER (listed, &answer->list) {
        const struct peer *peer = peer_list_find(&comparison->known, listed->id);
        if (!peer || peer == own || !peer_is_needed(peer) || peer->flags & PEER_KEEPS_NO_LIST)
            continue;
        if (comparison_find_server(comparison, peer->id))
            return NULL;
        missing = peer->flags & PEER_HAS_DISK ? peer : missing;
    }
    return missing;
}

static enum cairn_status tell_member(struct call *call, struct subrequest *sub, void *context)
{
    const struct peer_list *known = context;
    struct writer news = {0};
    FOR_EACH_PEER (peer, known) {
        if (peer_list_lacks(&sub->peers->list, peer))
            write_peer(&news, peer);
    }
    struct request_body body = {.flags = PEERS_FLAG_CONFIRM, .peers = writer_slice(&news)};
    call->boot_id = sub->peers->boot_id;
    enum cairn_status status =
        news.failed ? FAIL_NO_MEMORY(&call->error) : rpc_call(call, NULL, OP_RECORD_PEERS, &body);
    writer_free(&news);
    return status;
}

/* A member that awaits a witness is told nothing, or it would take new members for witnesses. Nor
 * is a retired one, which must stay forgotten. */
static bool must_be_told(const struct comparison *comparison, const struct subrequest *sub)
{
    const struct peers_answer *answer = answer_of_member(sub);
    if (!answer || sub->status != CAIRN_OK || !(answer->flags & PEERS_REPLY_MAY_RECORD) ||
        answer->flags & PEERS_REPLY_IS_RETIRED || comparison_missing_witness(comparison, sub))
        return false;
    bool has_news = !(answer->flags & PEERS_REPLY_IS_CONFIRMED);
    FOR_EACH_PEER (peer, &comparison->known)
        has_news |= peer_list_lacks(&answer->list, peer) ||
                    (peer->id == answer->id && peer_is_forgotten(peer));
    return has_news;
}

/* True if a member has dropped its objects. */
static bool tell_all(struct comparison *comparison, enum patience patience)
{
    struct fanout *fanout = &comparison->fanout;
    bool has_emptied = false;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        sub->is_due = must_be_told(comparison, sub);
        if (sub->peers)
            sub->peers->was_told = sub->is_due;
    }
    fanout_run(fanout, patience, tell_member, &comparison->known);
    FOR_EACH_SUBREQUEST (sub, fanout) {
        struct peer *own = sub->status == CAIRN_OK && sub->peers->was_told
                               ? peer_list_find(&comparison->known, sub->peers->id)
                               : NULL;
        if (own && peer_is_forgotten(own)) {
            own->emptied_at = own->forgotten_at;
            has_emptied = true;
        }
    }
    return has_emptied;
}

/* The others must know that deletes need an emptied member again, before anything is put there. */
void comparison_record(struct comparison *comparison, enum patience patience)
{
    if (tell_all(comparison, patience))
        tell_all(comparison, patience);
}
