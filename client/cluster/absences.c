/* The members that may hold objects and do not answer, and how they are forgotten. */
#include "client/cluster/absences.h"

#include "base/clock.h"
#include "client/cluster/admission.h"
#include "client/cluster/discovery.h"
#include "client/cluster/operations.h"
#include "client/single/rpc.h"
#include "cluster/registration.h"

#include <stdio.h>

static bool is_taken(const struct subrequest *sub)
{
    return sub && sub->peers && sub->peers->is_merged;
}

static bool is_listed_absent(const struct comparison *comparison, const struct peer *peer,
                             struct absence *absence)
{
    if (comparison_find_server(comparison, peer->id) || peer->flags & PEER_IS_REPLACED)
        return false;
    const struct subrequest *sub = comparison_find_member(comparison, peer->placement_id);
    *absence = (struct absence){.id = is_taken(sub) ? peer->id : peer->placement_id,
                                .peer = *peer,
                                .reason = is_taken(sub) ? "another server has its address"
                                          : sub         ? sub->error.text
                                                        : "it was not asked"};
    return true;
}

/* A member that the view names counts even if no client has seen it answer. So does a forgotten one
 * that has a lease again. */
static bool is_unlisted_absent(const struct comparison *comparison, const struct subrequest *sub,
                               struct absence *absence)
{
    const struct member_record *record = &sub->member->record;
    if (sub->slot >= comparison->named_count || is_taken(sub))
        return false;
    bool has_lease = cluster_of(comparison->fanout.call)->url.kind == CLUSTER_ETCD &&
                     sub->slot < comparison->fanout.view->present_count && !sub->found_nobody;
    FOR_EACH_PEER (peer, &comparison->known) {
        if (peer->placement_id == record->id && !comparison_find_server(comparison, peer->id) &&
            (peer_is_needed(peer) || (peer_is_forgotten(peer) && !has_lease)))
            return false;
    }
    const struct peer *old = peer_list_find(&comparison->known, record->id);
    *absence = (struct absence){.id = record->id,
                                .peer = old ? *old : (struct peer){.id = record->id},
                                .reason = sub->error.text};
    absence->peer.placement_id = record->id;
    absence->peer.flags |= record->disk == DISK_NONE ? 0 : PEER_HAS_DISK;
    snprintf(absence->peer.address, sizeof absence->peer.address, "%s", member_label(sub->member));
    return true;
}

static bool find_next(const struct comparison *comparison, bool with_forgotten, size_t *cursor,
                      struct absence *absence)
{
    const struct peer_list *known = &comparison->known;
    while (*cursor < known->count) {
        const struct peer *peer = &known->peers[(*cursor)++];
        if ((with_forgotten || peer_is_needed(peer)) && is_listed_absent(comparison, peer, absence))
            return true;
    }
    while (*cursor < known->count + comparison->fanout.count) {
        const struct subrequest *sub = &comparison->fanout.subs[(*cursor)++ - known->count];
        if (is_unlisted_absent(comparison, sub, absence))
            return true;
    }
    return false;
}

bool absences_next(const struct comparison *comparison, size_t *cursor, struct absence *absence)
{
    return find_next(comparison, false, cursor, absence);
}

static enum cairn_status add_mark(struct peer_list *marks, struct peer peer, struct error *error)
{
    peer_forget(&peer);
    return peer_list_merge(marks, &(struct peer_list){.count = 1, .peers = &peer}, error);
}

enum cairn_status absences_forget_crashed(struct comparison *comparison)
{
    struct error *error = &comparison->fanout.call->error;
    struct peer_list marks = {0};
    struct absence absence;
    enum cairn_status status = CAIRN_OK;
    for (size_t cursor = 0; status == CAIRN_OK && absences_next(comparison, &cursor, &absence);) {
        const struct subrequest *sub =
            comparison_find_member(comparison, absence.peer.placement_id);
        if (!(absence.peer.flags & PEER_HAS_DISK) && sub && (is_taken(sub) || sub->found_nobody))
            status = add_mark(&marks, absence.peer, error);
    }
    if (status == CAIRN_OK)
        status = peer_list_merge(&comparison->known, &marks, error);
    free(marks.peers);
    return status;
}

/* The member that an operator means. */
struct member_to_forget {
    uint64_t id; /* 0: it was given by its address */
    struct address address;
    struct peer_list marks;
    uint64_t placement_id; /* to take out of etcd, or 0 */
};

/* An address matches whatever its scheme is, as in placement. */
static bool is_wanted(const struct member_to_forget *wanted, uint64_t id, const char *address)
{
    const char *location = strchr(address, ':');
    return wanted->id != 0 ? id == wanted->id
                           : location && strcmp(location, strchr(wanted->address.text, ':')) == 0;
}

static enum cairn_status find_wanted(const struct comparison *comparison,
                                     struct member_to_forget *wanted, const char *text)
{
    const struct fanout *fanout = &comparison->fanout;
    struct error *error = &fanout->call->error;
    bool has_leases = cluster_of(fanout->call)->url.kind == CLUSTER_ETCD;
    struct absence absence;
    enum cairn_status status = CAIRN_OK;
    for (size_t cursor = 0; status == CAIRN_OK && find_next(comparison, true, &cursor, &absence);) {
        if (!is_wanted(wanted, absence.id, absence.peer.address) && absence.peer.id != wanted->id)
            continue;
        status = add_mark(&wanted->marks, absence.peer, error);
        wanted->placement_id =
            absence.id == absence.peer.placement_id ? absence.id : wanted->placement_id;
    }
    /* One that is cut off from etcd alone is away too. */
    FOR_EACH_SUBREQUEST (sub, fanout) {
        const struct peers_answer *answer = answer_of_member(sub);
        const struct peer *peer = answer ? peer_list_find(&comparison->known, answer->id) : NULL;
        if (status == CAIRN_OK && peer && sub->slot >= fanout->view->present_count &&
            is_wanted(wanted, sub->member->record.id, member_label(sub->member))) {
            status = add_mark(&wanted->marks, *peer, error);
            wanted->placement_id = sub->member->record.id;
        }
    }
    const struct subrequest *sub = comparison_find_member(comparison, wanted->placement_id);
    if (status == CAIRN_OK && (wanted->marks.count == 0 ||
                               (has_leases && sub && sub->slot < fanout->view->present_count)))
        return FAIL(error, CAIRN_INVALID, "%s is not a member that is away", text);
    wanted->placement_id = has_leases ? wanted->placement_id : 0;
    return status;
}

static enum cairn_status send_marks(struct call *call, struct subrequest *sub, void *marks)
{
    (void)sub;
    return rpc_call(call, NULL, OP_FORGET_PEERS,
                    &(struct request_body){.peers = writer_slice(marks)});
}

enum cairn_status absences_announce(struct comparison *comparison,
                                    const struct peer_list *forgotten, bool etcd_remembers)
{
    struct fanout *fanout = &comparison->fanout;
    struct writer marks = {0};
    FOR_EACH_PEER (peer, forgotten)
        write_peer(&marks, peer);
    size_t count = 0;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status == CAIRN_DENIED)
            continue;
        sub->is_due = answer_of_member(sub) && !sub->peers->keeps_no_list && !marks.failed;
        sub->status = sub->is_due ? CAIRN_PENDING : CAIRN_OK;
        count += sub->is_due;
    }
    fanout_run(fanout, PATIENCE_FULL, send_marks, &marks);
    enum cairn_status status =
        marks.failed ? FAIL_NO_MEMORY(&fanout->call->error) : fanout_all(fanout);
    writer_free(&marks);
    if (status == CAIRN_OK && count == 0 && !etcd_remembers)
        return FAIL(&fanout->call->error, CAIRN_UNAVAILABLE,
                    "no member is up that could remember this; start one, or upgrade it");
    return status;
}

static bool is_over(void *call)
{
    return call_state(call) != CAIRN_OK;
}

static enum cairn_status tell_etcd(struct call *call, const struct member_to_forget *wanted)
{
    const struct peer *mark = peer_list_find(&wanted->marks, wanted->placement_id);
    const struct cluster_url *url = &cluster_of(call)->url;
    struct etcd *etcd;
    enum cairn_status status =
        etcd_open(url, (struct interrupter){.is_due = is_over, .context = call, .fd = -1}, &etcd,
                  &call->error);
    if (status == CAIRN_OK)
        status = registration_forget(etcd, url, wanted->placement_id, mark ? mark->forgotten_at : 0,
                                     &call->error);
    etcd_close(etcd);
    if (status == CAIRN_CANCELLED)
        return call_check(call);
    return status == CAIRN_OK ? discovery_refresh(call) : status;
}

/* Another client may still reach the member, and reads from it until it compares the lists. */
static enum cairn_status outlast_admissions(struct call *call)
{
    uint64_t until_ns = monotonic_ns() + ADMISSION_MS * NS_PER_MS;
    enum cairn_status status = CAIRN_OK;
    while (monotonic_ns() < until_ns && (status = call_check(call)) == CAIRN_OK)
        sleep_ms(WAIT_STEP_MS);
    return status;
}

enum cairn_status cluster_forget_member(struct call *call, const char *text)
{
    struct member_to_forget wanted = {0};
    if (!text || (!member_id_parse(text, &wanted.id) &&
                  address_parse(&wanted.address, text, &call->error) != CAIRN_OK))
        return FAIL(&call->error, CAIRN_INVALID, "give a member's address, or its %d hex digits",
                    MEMBER_ID_DIGITS);
    struct comparison comparison;
    enum cairn_status status = comparison_begin(&comparison, call, NULL);
    if (status == CAIRN_OK)
        status = comparison_ask_all(&comparison, PATIENCE_HALF);
    if (status == CAIRN_OK)
        status = find_wanted(&comparison, &wanted, text);
    if (status == CAIRN_OK)
        status = absences_announce(&comparison, &wanted.marks, wanted.placement_id != 0);
    comparison_end(&comparison);
    if (status == CAIRN_OK && wanted.placement_id != 0)
        status = tell_etcd(call, &wanted);
    free(wanted.marks.peers);
    return status == CAIRN_OK ? outlast_admissions(call) : status;
}
