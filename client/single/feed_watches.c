/* Watches on a server's feeds of removals. */
#include "client/single/feed_watches.h"

#include "base/clock.h"

/* A read follows, which keeps the feed from counting as unused after 30 s. */
#define WATCH_MS 20000
#define PAUSE_MS 1000

struct feed_watch {
    struct client_await await;
    struct call call;
    struct request_body request;
    uint64_t boot_id;
    struct feed_watches *watches;
    LIST_ENTRY(feed_watch) link;
};

/* A feed's id is random, so it also tells the layout and the run of the server. */
static const struct feed_watch *find(const struct feed_watches *watches, struct feed_cursor cursor)
{
    const struct feed_watch *watch = LIST_FIRST(&watches->unanswered);
    while (watch &&
           (watch->request.id != cursor.feed_id || watch->request.cursor != cursor.position))
        watch = LIST_NEXT(watch, link);
    return watch;
}

static void end_watch(struct client_await *await, enum cairn_status status)
{
    struct feed_watch *watch = CONTAINER_OF(await, struct feed_watch, await);
    struct session_pool *pool = watch->watches->awaits->pool;
    pthread_mutex_lock(&pool->mutex);
    LIST_REMOVE(watch, link);
    if (status != CAIRN_OK)
        watch->watches->paused_until_ns = monotonic_ns() + PAUSE_MS * NS_PER_MS;
    pthread_mutex_unlock(&pool->mutex);
    free(watch);
}

void feed_watch_start(struct feed_watches *watches, const struct cairn_cache *cache,
                      struct feed_cursor cursor, uint64_t boot_id)
{
    struct session_pool *pool = watches->awaits->pool;
    uint64_t now_ns = monotonic_ns();
    pthread_mutex_lock(&pool->mutex);
    bool is_wanted = now_ns >= watches->paused_until_ns && !find(watches, cursor);
    struct feed_watch *watch = is_wanted ? malloc(sizeof *watch) : NULL;
    if (watch) {
        *watch = (struct feed_watch){.await = {.call = &watch->call,
                                               .done = end_watch,
                                               .op = OP_AWAIT_REMOVAL,
                                               .requests = {.items = &watch->request, .count = 1}},
                                     .call = {.deadline_ns = NEVER_NS,
                                              .wait_until_ns = now_ns + WATCH_MS * NS_PER_MS,
                                              .is_shut_down = watches->awaits->is_shut_down},
                                     .request = {.fingerprint = cache->layout->fingerprint,
                                                 .id = cursor.feed_id,
                                                 .cursor = cursor.position},
                                     .boot_id = boot_id,
                                     .watches = watches};
        LIST_INSERT_HEAD(&watches->unanswered, watch, link);
    }
    pthread_mutex_unlock(&pool->mutex);
    enum cairn_status status =
        watch ? await_thread_enter(watches->awaits, &watch->await) : CAIRN_PENDING;
    if (status != CAIRN_PENDING)
        end_watch(&watch->await, status);
}

bool feed_is_idle(const struct feed_watches *watches, struct feed_cursor cursor)
{
    struct session_pool *pool = watches->awaits->pool;
    struct error error;
    /* A frozen server answers no watch either. A read finds out sooner than the heartbeat. */
    if (pool->liveness.silent_ms >= SILENCE_AFTER_TIMEOUT_MS ||
        address_check_verdict(&pool->address_check, &error) != CAIRN_OK)
        return false;
    pthread_mutex_lock(&pool->mutex);
    const struct feed_watch *watch = find(watches, cursor);
    bool is_idle = watch && pool->current && pool->current->boot_id == watch->boot_id;
    pthread_mutex_unlock(&pool->mutex);
    return is_idle;
}
