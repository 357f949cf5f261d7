/* Decides which members a client may use. */
#include "client/cluster/admission.h"

#include "base/clock.h"
#include "client/cluster/peers.h"

/* How long a lookup waits for servers to record the lists. They have them in RAM meanwhile. */
#define RECORD_MS 2000
/* How long a lookup waits for a put's comparison, which has more patience with silent members. */
#define BRIEF_WAIT_MS 100

static bool admissions_are_due(const struct cluster *cluster)
{
    return monotonic_ns() >= cluster->admitted_until_ns;
}

static enum cairn_status judge(const struct comparison *comparison, const struct subrequest *sub,
                               struct error *error)
{
    const struct peer *own = peer_list_find(&comparison->known, sub->peers->id);
    const struct peer *witness = comparison_missing_witness(comparison, sub);
    if (!own || sub->status == CAIRN_LIMIT)
        return FAIL(error, CAIRN_LIMIT,
                    "the servers remember %d members already; forget those that are gone with "
                    "cairnctl members --forget",
                    PEERS_MAX);
    if (sub->peers->flags & PEERS_REPLY_IS_RETIRED)
        return FAIL(error, CAIRN_UNAVAILABLE, "it is retired");
    if (peer_is_forgotten(own))
        return FAIL(error, CAIRN_UNAVAILABLE, "it was forgotten, and may have deleted objects; %s",
                    sub->peers->keeps_no_list ? "upgrade it, or empty it"
                                              : "a client that may write will have it drop them");
    if (witness)
        return FAIL(error, CAIRN_UNAVAILABLE,
                    "it has restarted, and no member is up to say whether it has missed deletes; "
                    "start %s (%s), or forget it with cairnctl members --forget",
                    member_id_format(witness->placement_id).text, witness->address);
    return CAIRN_OK;
}

static void decide(const struct comparison *comparison, struct cluster *cluster)
{
    const struct fanout *fanout = &comparison->fanout;
    pthread_mutex_lock(&cluster->mutex);
    for (size_t slot = 0; slot < comparison->named_count; slot++) {
        struct admission *admission = &fanout->view->members[slot]->admission;
        const struct peer *peer = peer_list_find(&comparison->known, admission->server_id);
        if (admission->status != CAIRN_OK || (peer && peer_is_forgotten(peer)))
            admission->boot_id = 0;
    }
    FOR_EACH_SUBREQUEST (sub, fanout) {
        struct admission *admission = &sub->member->admission;
        if (!answer_of_member(sub))
            continue;
        *admission =
            (struct admission){.boot_id = sub->peers->boot_id, .server_id = sub->peers->id};
        admission->status = judge(comparison, sub, &admission->refusal);
    }
    pthread_mutex_unlock(&cluster->mutex);
}

/* Every client asks the same few members, so that those come to know of all others. */
static enum cairn_status ask(struct comparison *comparison, const struct fanout *wanted,
                             enum patience patience)
{
    struct fanout *fanout = &comparison->fanout;
    fanout_add_first(fanout, MIN(fanout->view->serving_count, SMALL_CLUSTER_MAX));
    FOR_EACH_SUBREQUEST (sub, wanted) {
        if (sub->is_due)
            fanout_add(fanout, sub->slot);
    }
    enum cairn_status status = comparison_ask(comparison, patience);
    size_t asked = fanout->count;
    for (size_t i = 0; status == CAIRN_OK && i < asked; i++) {
        const struct peers_answer *answer = answer_of_member(&fanout->subs[i]);
        if (answer && comparison_missing_witness(comparison, &fanout->subs[i]))
            status = comparison_add_peers(comparison, &answer->list, SMALL_CLUSTER_MAX);
    }
    return status == CAIRN_OK && fanout->count > asked ? comparison_ask(comparison, patience)
                                                       : status;
}

/* A failure leaves the admissions as they were. */
static void admissions_renew(const struct fanout *fanout, enum patience patience)
{
    struct call call = *fanout->call;
    struct cluster *cluster = cluster_of(&call);
    struct comparison comparison;
    uint64_t started_ns = monotonic_ns();
    patience = patience == PATIENCE_FULL ? PATIENCE_HALF : patience;
    if (comparison_begin(&comparison, &call, fanout->view) == CAIRN_OK &&
        ask(&comparison, fanout, patience) == CAIRN_OK) {
        if (patience == PATIENCE_BRIEF)
            call.deadline_ns = MIN(call.deadline_ns, monotonic_ns() + RECORD_MS * NS_PER_MS);
        comparison_record(&comparison, patience);
        decide(&comparison, cluster);
        if (call_state(fanout->call) == CAIRN_OK)
            cluster->admitted_until_ns = started_ns + ADMISSION_MS * NS_PER_MS;
    }
    comparison_end(&comparison);
}

void admissions_refresh(const struct fanout *fanout, enum patience patience)
{
    struct cluster *cluster = cluster_of(fanout->call);
    if (!admissions_are_due(cluster))
        return;
    /* The call that is ahead may have more time than this one. */
    uint64_t until_ns = monotonic_ns() / 2 + fanout->call->deadline_ns / 2;
    if (patience == PATIENCE_BRIEF)
        until_ns = MIN(until_ns, monotonic_ns() + BRIEF_WAIT_MS * NS_PER_MS);
    pthread_mutex_lock(&cluster->mutex);
    while (cluster->refreshing_count > 0 && monotonic_ns() < until_ns &&
           !call_is_cancelled(fanout->call))
        cond_wait_polling(&cluster->changed, &cluster->mutex,
                          monotonic_ns() + WAIT_STEP_MS * NS_PER_MS);
    bool is_due = admissions_are_due(cluster);
    cluster->refreshing_count += is_due;
    pthread_mutex_unlock(&cluster->mutex);
    if (!is_due)
        return;
    admissions_renew(fanout, patience);
    pthread_mutex_lock(&cluster->mutex);
    cluster->refreshing_count--;
    pthread_cond_broadcast(&cluster->changed);
    pthread_mutex_unlock(&cluster->mutex);
}

/* A new member may be the witness that a refused one waits for, so those are tried again too. */
static bool make_unadmitted_due(struct fanout *fanout)
{
    bool has_undecided = false;
    FOR_EACH_SUBREQUEST (sub, fanout)
        has_undecided |= sub->admission == ADMISSION_UNDECIDED;
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = has_undecided && sub->admission != ADMISSION_PASSED;
    return has_undecided;
}

void run_admitted(struct fanout *fanout, enum patience patience, subrequest_fn *run, void *context)
{
    admissions_refresh(fanout, patience);
    fanout_run_round(fanout, patience, true, run, context);
    if (make_unadmitted_due(fanout)) {
        admissions_renew(fanout, patience);
        fanout_run_round(fanout, patience, true, run, context);
    }
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->admission = ADMISSION_PASSED;
}

enum cairn_status run_admitted_on(struct fanout *fanout, struct subrequest *sub,
                                  enum patience patience, subrequest_fn *run, void *context)
{
    sub->is_due = true;
    run_admitted(fanout, patience, run, context);
    return sub->status;
}
