/* Reads the feeds of removals of all members that serve. */
#include "client/cluster/admission.h"
#include "client/cluster/operations.h"
#include "client/single/operations.h"

struct cluster_reading {
    struct feed_answer *answers;              /* by slot */
    const struct subrequest *_Atomic refuser; /* any one of them */
};

/* A member that lookups cannot use is left out. One that serves and does not tell of its removals
 * fails the call, because the reader would otherwise believe that it removes nothing. */
static enum cairn_status read_member(struct call *call, struct subrequest *sub, void *context)
{
    struct cluster_reading *reading = context;
    enum cairn_status status = server_read_feed(call, sub->cache, &reading->answers[sub->slot]);
    if (status != CAIRN_OK && !status_is_absence(status))
        reading->refuser = sub;
    return status;
}

static bool is_idle(struct cluster *cluster, const struct member *member, struct feed_cursor cursor)
{
    pthread_mutex_lock(&cluster->mutex);
    bool is_admitted = member->admission.boot_id != 0 && member->admission.status == CAIRN_OK;
    const struct server_client *client = member->client;
    pthread_mutex_unlock(&cluster->mutex);
    return is_admitted && client && feed_is_idle(&client->feed_watches, cursor);
}

static enum cairn_status read_members(struct fanout *fanout, const struct removals_args *args)
{
    size_t count = fanout->view->serving_count;
    struct feed_answer *answers = calloc(count, sizeof *answers);
    if (!answers)
        return FAIL_NO_MEMORY(&fanout->call->error);
    fanout_add_first(fanout, count);
    bool is_any_due = false;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        struct feed_cursor cursor = removal_page_cursor(args->previous, sub->member->record.id);
        answers[sub->slot].cursor = cursor;
        if ((fanout->call->options.flags & CAIRN_NO_WAIT) &&
            is_idle(cluster_of(fanout->call), sub->member, cursor)) {
            sub->is_due = false;
            sub->status = CAIRN_OK;
        }
        is_any_due |= sub->is_due;
    }
    struct cluster_reading reading = {.answers = answers};
    if (is_any_due)
        run_admitted(fanout, PATIENCE_BRIEF, read_member, &reading);
    size_t answered = 0;
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status == CAIRN_OK)
            answers[answered++] = answers[sub->slot];
        else
            VECTOR_FREE(&answers[sub->slot].removals);
    }
    const struct subrequest *refuser = reading.refuser;
    if (refuser)
        fanout->call->error = refuser->error;
    enum cairn_status status = refuser ? refuser->status : fanout_any(fanout);
    if (status == CAIRN_OK)
        status = removal_page_deliver(args, answers, answered, &fanout->call->error);
    for (size_t i = 0; i < answered; i++)
        VECTOR_FREE(&answers[i].removals);
    free(answers);
    return status;
}

enum cairn_status cluster_read_removals(struct call *call, const struct removals_args *args)
{
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, args->cache);
    if (status == CAIRN_OK)
        status = read_members(&fanout, args);
    fanout_end(&fanout);
    return status;
}
