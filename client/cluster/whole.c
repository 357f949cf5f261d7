/* The calls on a cluster, or on a layout, as a whole. */
#include "client/cache.h"
#include "client/cluster/fanout.h"

static enum cairn_status ask_at(struct call *call, struct cairn_cache *cache, struct leg *leg,
                                void *op)
{
    (void)leg;
    return ask_plainly(call, cache, *(const enum op *)op);
}

/* The same few members for every client. The others hear of a layout when it is first used there.
 */
static enum cairn_status ask_first(struct fanout *fanout, struct call *call,
                                   struct cairn_cache *cache, enum op op)
{
    enum cairn_status status = fanout_begin(fanout, call, cache);
    if (status != CAIRN_OK)
        return status;
    fanout_add_first(fanout, MIN(fanout->view->serving_count, CANDIDATES_MAX));
    fanout_run(fanout, PATIENCE_BRIEF, ask_at, &op);
    return fanout_any(fanout);
}

enum cairn_status try_across(struct call *call, void *arguments)
{
    (void)arguments;
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, NULL, OP_PING);
    fanout_end(&fanout);
    return status;
}

enum cairn_status announce_across(struct call *call, struct cairn_cache *cache)
{
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, cache, OP_OPEN);
    for (size_t i = 0; i < fanout.count; i++) {
        if (fanout.legs[i].status == CAIRN_BAD_LAYOUT) {
            status = CAIRN_BAD_LAYOUT;
            call->error = fanout.legs[i].error;
        }
    }
    fanout_end(&fanout);
    return status;
}

struct errand_elsewhere {
    work_fn *run;
    void *arguments;
};

static enum cairn_status run_at(struct call *call, struct cairn_cache *cache, struct leg *leg,
                                void *context)
{
    (void)cache, (void)leg;
    const struct errand_elsewhere *errand = context;
    return errand->run(call, errand->arguments);
}

static int nearness(const struct leg *leg)
{
    static const int OF_PATH[] = {[PATH_STREAM] = 1, [PATH_RDMA] = 2, [PATH_MAPPED] = 3};
    return leg->status == CAIRN_OK ? OF_PATH[session_path(leg->member->client)] : -1;
}

enum cairn_status run_on_nearest(struct call *call, work_fn *run, void *arguments)
{
    struct fanout fanout;
    enum cairn_status status = ask_first(&fanout, call, NULL, OP_PING);
    if (status == CAIRN_OK) {
        struct leg *nearest = fanout.legs;
        FOR_EACH_LEG(leg, &fanout)
        nearest = nearness(leg) > nearness(nearest) ? leg : nearest;
        status = fanout_run_one(&fanout, nearest, PATIENCE_FULL, run_at,
                                &(struct errand_elsewhere){run, arguments});
        call->error = nearest->error;
    }
    fanout_end(&fanout);
    return status;
}

static enum cairn_status flush_at(struct call *call, struct cairn_cache *cache, struct leg *leg,
                                  void *context)
{
    (void)context;
    leg->member->is_unflushed = false;
    return flush_cache(call, &(struct cache_arguments){cache});
}

/* A member that is away fails the flush once, and only for a client that has stored there. */
enum cairn_status flush_across(struct call *call, void *arguments)
{
    struct fanout fanout;
    enum cairn_status status =
        fanout_begin(&fanout, call, ((struct cache_arguments *)arguments)->cache);
    for (size_t seat = 0; status == CAIRN_OK && seat < fanout.view->count; seat++) {
        if (seat < fanout.view->serving_count || fanout.view->members[seat]->is_unflushed)
            fanout_add(&fanout, seat);
    }
    if (status == CAIRN_OK) {
        fanout_run(&fanout, PATIENCE_FULL, flush_at, NULL);
        status = fanout_all(&fanout);
    }
    fanout_end(&fanout);
    return status;
}
