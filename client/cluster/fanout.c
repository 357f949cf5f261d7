/* One call's work on several members at once. */
#include "client/cluster/fanout.h"

#include "base/clock.h"
#include "client/cluster/discovery.h"

#include <assert.h>

#define THREADS_MAX 32
/* A member that has not answered its heartbeat for this long is late. One that is only busy with
 * our own requests still answers that. */
#define BRIEF_SILENCE_MS 1000

enum cairn_status fanout_begin_on(struct fanout *fanout, struct call *call,
                                  struct cluster_view *view)
{
    *fanout = (struct fanout){.call = call, .view = view};
    if (view) {
        pthread_mutex_lock(&cluster_of(call)->mutex);
        view->refs++;
        pthread_mutex_unlock(&cluster_of(call)->mutex);
    }
    enum cairn_status status = call_check(call);
    if (status == CAIRN_OK && !view)
        status = discovery_take_view(call, &fanout->view);
    if (status != CAIRN_OK)
        return status;
    if (fanout->view->count == 0)
        return FAIL(&call->error, CAIRN_UNAVAILABLE, "no server has joined the cluster %s",
                    cluster_of(call)->url.name);
    fanout->subs = reallocarray(NULL, fanout->view->count, sizeof *fanout->subs);
    return fanout->subs ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
}

enum cairn_status fanout_begin(struct fanout *fanout, struct call *call, struct cairn_cache *cache)
{
    enum cairn_status status = fanout_begin_on(fanout, call, NULL);
    fanout->cache = cache;
    return status;
}

void fanout_end(struct fanout *fanout)
{
    for (size_t i = 0; i < fanout->count; i++) {
        free(fanout->subs[i].probe);
        free(fanout->subs[i].marks);
        json_decref(fanout->subs[i].report);
    }
    free(fanout->subs);
    view_return(cluster_of(fanout->call), fanout->view);
}

bool fanout_extend_view(struct fanout *fanout, const struct member_record *record)
{
    struct cluster *cluster = cluster_of(fanout->call);
    struct subrequest *subs = reallocarray(fanout->subs, fanout->view->count + 1, sizeof *subs);
    struct cluster_view *view = subs ? view_extend(cluster, fanout->view, record) : NULL;
    fanout->subs = subs ? subs : fanout->subs;
    if (view) {
        view_return(cluster, fanout->view);
        fanout->view = view;
    }
    return view != NULL;
}

struct subrequest *fanout_add(struct fanout *fanout, size_t slot)
{
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->slot == slot)
            return sub;
    }
    assert(fanout->count < fanout->view->count && slot < fanout->view->count);
    struct subrequest *added = &fanout->subs[fanout->count++];
    *added = (struct subrequest){.slot = slot,
                                 .member = fanout->view->members[slot],
                                 .is_due = true,
                                 .status = CAIRN_PENDING};
    return added;
}

void fanout_add_first(struct fanout *fanout, size_t count)
{
    for (size_t slot = 0; slot < count; slot++)
        fanout_add(fanout, slot);
}

void fanout_add_all(struct fanout *fanout, const struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->count; i++)
        fanout_add(fanout, candidates->all[i].slot);
}

struct fanout_round {
    struct fanout *fanout;
    subrequest_fn *run;
    void *context;
    enum patience patience;
    uint64_t halfway_ns; /* so that there is time left to use what the others have answered */
    bool checks_admission;
    atomic_bool has_answer;
    atomic_size_t next;
};

static void watch_member(struct call *call)
{
    const struct fanout_round *round = call->idle_context;
    unsigned silent_ms = call->liveness->silent_ms;
    bool is_late = (round->patience >= PATIENCE_BRIEF && silent_ms >= BRIEF_SILENCE_MS) ||
                   (round->patience >= PATIENCE_HALF && monotonic_ns() >= round->halfway_ns);
    if ((is_late && round->has_answer) || silent_ms >= SILENCE_MS)
        call->deadline_ns = 0;
}

/* Ties the member's call to the run of the server that was admitted. */
static enum cairn_status check_admission(struct call *call, struct subrequest *sub)
{
    struct cluster *cluster = cluster_of(call->parent);
    const struct admission *admission = &sub->member->admission;
    struct client_connection *conn;
    enum cairn_status status = session_take(&server_of(call)->sessions, call, USE_CONTROL, &conn);
    if (status != CAIRN_OK)
        return status;
    call->boot_id = conn->server.boot_id;
    session_return(conn);
    pthread_mutex_lock(&cluster->mutex);
    if (admission->boot_id != call->boot_id) {
        sub->admission = ADMISSION_UNDECIDED;
        status = FAIL(&call->error, CAIRN_UNAVAILABLE, "it has not said who its peers are");
    } else if ((status = admission->status) != CAIRN_OK) {
        sub->admission = ADMISSION_REFUSED;
        call->error = admission->refusal;
    }
    pthread_mutex_unlock(&cluster->mutex);
    return status;
}

static void run_subrequest(struct fanout_round *round, struct subrequest *sub)
{
    const struct call *parent = round->fanout->call;
    struct call call;
    sub->status = member_call(sub->member, parent, &call);
    call.on_idle = watch_member;
    call.idle_context = round;
    sub->cache = round->fanout->cache;
    sub->admission = ADMISSION_PASSED;
    if (sub->status == CAIRN_OK && round->checks_admission)
        sub->status = check_admission(&call, sub);
    if (sub->status == CAIRN_OK)
        sub->status = round->run(&call, sub, round->context);
    if (sub->status == CAIRN_TIMEOUT && !parent->is_hurried)
        liveness_note_timeout(call.liveness);
    if (sub->status == CAIRN_TIMEOUT && call_state(parent) == CAIRN_OK)
        sub->status = FAIL(&call.error, CAIRN_UNAVAILABLE, "the server does not answer");
    if (sub->status == CAIRN_OK && round->patience != PATIENCE_POST)
        liveness_note_answer(call.liveness);
    if (sub->status == CAIRN_OK || sub->admission != ADMISSION_PASSED)
        round->has_answer = true;
    if (sub->status != CAIRN_OK && !strstr(call.error.text, member_label(sub->member)))
        error_prefix(&call.error, "%s", member_label(sub->member));
    sub->found_nobody = sub->status == CAIRN_UNAVAILABLE && call.found_nobody;
    sub->error = call.error;
    sub->is_due = false;
}

static void run_subrequests(void *argument)
{
    struct fanout_round *round = argument;
    for (size_t i; (i = round->next++) < round->fanout->count;) {
        if (round->fanout->subs[i].is_due)
            run_subrequest(round, &round->fanout->subs[i]);
    }
}

void fanout_run_round(struct fanout *fanout, enum patience patience, bool checks_admission,
                      subrequest_fn *run, void *context)
{
    struct fanout_round round = {.fanout = fanout,
                                 .run = run,
                                 .context = context,
                                 .patience = patience,
                                 .halfway_ns = monotonic_ns() / 2 + fanout->call->deadline_ns / 2,
                                 .checks_admission = checks_admission};
    unsigned due = 0;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        due += sub->is_due;
        if (sub->status == CAIRN_OK)
            round.has_answer = true;
    }
    thread_pool_share(&cluster_of(fanout->call)->pool,
                      patience == PATIENCE_POST ? 1 : MIN(due, THREADS_MAX), run_subrequests,
                      &round);
}

void fanout_run(struct fanout *fanout, enum patience patience, subrequest_fn *run, void *context)
{
    fanout_run_round(fanout, patience, false, run, context);
}

/* The higher, the more a failure tells the user. */
static int weight_of(const struct subrequest *sub)
{
    return sub->found_nobody ? 0 : sub->status == CAIRN_UNAVAILABLE ? 1 : 2;
}

enum cairn_status fanout_all(const struct fanout *fanout)
{
    const struct subrequest *failed = NULL;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status != CAIRN_OK && (!failed || weight_of(sub) > weight_of(failed)))
            failed = sub;
    }
    if (failed)
        fanout->call->error = failed->error;
    return failed ? failed->status : CAIRN_OK;
}

enum cairn_status fanout_any(const struct fanout *fanout)
{
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status == CAIRN_OK)
            return CAIRN_OK;
    }
    return fanout_all(fanout);
}
