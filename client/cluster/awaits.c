/*
 * Awaits in a cluster. Nobody knows beforehand where a prompt will be put, so each candidate is
 * asked to wait, and the first to answer ends the others' awaits. Bare objects arrive on several
 * members, so they are awaited in groups, one for each owner.
 *
 * A chain gains candidates when a fork becomes hot, which may happen during the wait. So in a large
 * cluster the wait is cut into periods, and the client asks for the hot forks before each.
 */
#include "base/clock.h"
#include "client/cluster/known_forks.h"
#include "client/cluster/operations.h"

#define FIRST_PERIOD_MS 250
#define PERIOD_MS_MAX 2000

/* One request, sent to several members. It is over once one of them has all that it asks for. */
struct await_group {
    struct request_body request;
    atomic_bool is_over;
    struct cluster_wait *wait;
    struct await_group *next;
    size_t count;
    struct member_wait {
        struct client_await await;
        struct call call;
        struct await_group *group;
        enum cairn_status status;
    } members[];
};

struct cluster_wait {
    struct client_await *parent;
    struct cluster_view *view;
    struct await_group *groups;
    atomic_size_t left; /* of the members' waits, and one until all have been entered */
    uint64_t period_ms; /* 0: the wait has only one */
    uint64_t until_ns;  /* the end of the period */
    struct pool_task task;
};

static void free_groups(struct cluster_wait *wait)
{
    for (struct await_group *group; (group = wait->groups);) {
        wait->groups = group->next;
        free(group);
    }
}

static void wait_end(struct cluster_wait *wait, enum cairn_status status)
{
    struct client_await *parent = wait->parent;
    free_groups(wait);
    view_return(cluster_of(parent->call), wait->view);
    free(wait);
    parent->done(parent, status);
}

static void submit_period(struct cluster_wait *wait)
{
    struct call *call = wait->parent->call;
    if (!thread_pool_submit(&cluster_of(call)->pool, &wait->task))
        wait_end(wait, FAIL(&call->error, CAIRN_SYSTEM_ERROR, "start a thread: %m"));
}

/* If it ended only because members could not be reached, the call goes ahead and finds out for
 * itself. */
static enum cairn_status outcome_of(const struct cluster_wait *wait, struct call *call)
{
    enum cairn_status status = call_check(call);
    for (const struct await_group *group = wait->groups; group; group = group->next) {
        for (size_t i = 0; status == CAIRN_OK && !group->is_over && i < group->count; i++) {
            if (group->members[i].status == CAIRN_UNAVAILABLE)
                continue;
            status = group->members[i].status;
            call->error = group->members[i].call.error;
        }
    }
    return status;
}

static void leave(struct cluster_wait *wait)
{
    if (--wait->left > 0)
        return;
    struct call *call = wait->parent->call;
    enum cairn_status status = outcome_of(wait, call);
    if (status != CAIRN_OK || wait->until_ns == call->wait_until_ns ||
        monotonic_ns() < wait->until_ns) {
        wait_end(wait, status);
        return;
    }
    free_groups(wait);
    wait->period_ms = MIN(2 * wait->period_ms, PERIOD_MS_MAX);
    submit_period(wait);
}

static void on_member_done(struct client_await *await, enum cairn_status status)
{
    struct member_wait *done = CONTAINER_OF(await, struct member_wait, await);
    struct await_group *group = done->group;
    done->status = status;
    if (status == CAIRN_OK && !atomic_exchange(&group->is_over, true)) {
        for (size_t i = 0; i < group->count; i++)
            await_thread_hurry(&server_of(&group->members[i].call)->awaits);
    }
    leave(group->wait);
}

static enum cairn_status add_group(struct cluster_wait *wait, struct request_body body,
                                   struct candidates candidates)
{
    const struct client_await *parent = wait->parent;
    struct await_group *group = malloc(sizeof *group + candidates.count * sizeof *group->members);
    if (!group)
        return FAIL_NO_MEMORY(&parent->call->error);
    *group = (struct await_group){.request = body, .wait = wait, .next = wait->groups};
    wait->groups = group;
    for (; group->count < candidates.count; group->count++, wait->left++) {
        struct member_wait *added = &group->members[group->count];
        *added = (struct member_wait){.await = {.call = &added->call,
                                                .done = on_member_done,
                                                .cache = parent->cache,
                                                .op = parent->op,
                                                .requests = {.items = &group->request, .count = 1}},
                                      .group = group};
        struct member *member = wait->view->members[candidates.all[group->count].slot];
        enum cairn_status status = member_call(member, parent->call, &added->call);
        if (status != CAIRN_OK)
            return FAIL(&parent->call->error, status, "%s", added->call.error.text);
        added->call.cancelled = &group->is_over;
        added->call.wait_until_ns = wait->until_ns;
    }
    return CAIRN_OK;
}

/* In a small cluster any member may have the objects, under a chain that the caller has not given.
 * This sorts the request's entries by their owners, so that each group can borrow its own. */
static enum cairn_status add_groups_by_owner(struct cluster_wait *wait, struct request_body body,
                                             struct candidates candidates)
{
    const struct cluster_view *view = wait->view;
    struct batch all = body.batch;
    uint16_t owners[BATCH_OBJECTS_MAX];
    for (uint32_t i = 0; i < all.count; i++)
        owners[i] = (uint16_t)rendezvous_owner(view->weighted_ids, view->serving_count,
                                               placement_key(all.entries[i].hash));
    enum cairn_status status = CAIRN_OK;
    for (uint32_t slot = 0, end = 0; status == CAIRN_OK && slot < view->serving_count; slot++) {
        uint32_t first = end;
        for (uint32_t i = first; i < all.count; i++) {
            if (owners[i] != slot)
                continue;
            struct batch_entry entry = all.entries[i];
            all.entries[i] = all.entries[end];
            owners[i] = owners[end];
            all.entries[end++] = entry;
        }
        body.batch = (struct batch){.entries = all.entries + first, .count = end - first};
        if (view->serving_count > SMALL_CLUSTER_MAX)
            candidates = (struct candidates){.count = 1, .all[0].slot = slot};
        if (end > first)
            status = add_group(wait, body, candidates);
    }
    return status;
}

static enum cairn_status add_groups(struct cluster_wait *wait)
{
    struct client_await *parent = wait->parent;
    const struct cairn_chain no_chain = {0};
    struct candidate_search search = forks_begin_search(
        parent->call, wait->view, parent->cache->layout, parent->chain ? parent->chain : &no_chain);
    candidate_search_next(&search);
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < parent->requests.count; i++)
        status = (parent->chain ? add_group : add_groups_by_owner)(wait, parent->requests.items[i],
                                                                   search.candidates);
    return status;
}

static void begin_period(struct cluster_wait *wait)
{
    wait->left = 1;
    wait->until_ns = wait->parent->call->wait_until_ns;
    if (wait->period_ms > 0)
        wait->until_ns = MIN(wait->until_ns, monotonic_ns() + wait->period_ms * NS_PER_MS);
    /* Without a view yet, the call goes ahead at once. */
    enum cairn_status status = wait->view ? add_groups(wait) : CAIRN_OK;
    if (status != CAIRN_OK) {
        wait_end(wait, status);
        return;
    }
    for (struct await_group *group = wait->groups; group; group = group->next) {
        for (struct member_wait *at = group->members; at < group->members + group->count; at++) {
            if ((status = await_thread_enter(&server_of(&at->call)->awaits, &at->await)) !=
                CAIRN_PENDING)
                on_member_done(&at->await, status);
        }
    }
    leave(wait);
}

static void learn_and_begin(struct pool_task *task)
{
    struct cluster_wait *wait = CONTAINER_OF(task, struct cluster_wait, task);
    const struct client_await *parent = wait->parent;
    forks_learn(parent->call, wait->view, parent->cache->layout, parent->chain);
    begin_period(wait);
}

enum cairn_status cluster_await(struct client_await *await)
{
    struct cluster_wait *wait = malloc(sizeof *wait);
    if (!wait)
        return FAIL_NO_MEMORY(&await->call->error);
    *wait = (struct cluster_wait){
        .parent = await, .view = view_take(cluster_of(await->call)), .task.run = learn_and_begin};
    if (await->chain && wait->view && view_has_hot_forks(wait->view)) {
        wait->period_ms = FIRST_PERIOD_MS;
        submit_period(wait);
    } else {
        begin_period(wait);
    }
    return CAIRN_PENDING; // NOLINT(clang-analyzer-unix.Malloc): the last to leave frees the wait
}
