/* The feeds of removals. */
#include "storage/index/removal_feed.h"

#include "base/clock.h"

struct removal_feed {
    struct feed_source source;
    uint64_t id;
    uint64_t end;      /* the position of the next removal */
    uint64_t read_end; /* `end` at the last read, so no reader is further */
    uint64_t read_ns;
    LIST_HEAD(, feed_waiter) waiters; /* all are at `end` */
    LIST_ENTRY(removal_feed) link;
    struct cairn_removal ring[FEED_REMOVALS_MAX];
};

static void finish_waiter(struct resumable *job, struct scheduler *scheduler)
{
    struct feed_waiter *waiter = CONTAINER_OF(job, struct feed_waiter, wake);
    scheduler_spend(scheduler, 1);
    waiter->done(waiter);
}

bool removal_feed_await(struct removal_feed *feed, struct scheduler *scheduler,
                        struct feed_waiter *waiter)
{
    if (!feed || feed->id != waiter->feed_id || feed->end != waiter->position)
        return false;
    waiter->scheduler = scheduler;
    waiter->wake.step = finish_waiter;
    LIST_INSERT_HEAD(&feed->waiters, waiter, link);
    return true;
}

void removal_feed_cancel_await(struct feed_waiter *waiter)
{
    if (waiter->wake.is_listed)
        scheduler_cancel(waiter->scheduler, &waiter->wake);
    else
        LIST_REMOVE(waiter, link);
}

/* They are answered within the budgets of the next turns. */
static void wake_waiters(struct removal_feed *feed)
{
    struct feed_waiter *waiter;
    LIST_FOREACH (waiter, &feed->waiters, link)
        scheduler_add(waiter->scheduler, &waiter->wake);
    LIST_INIT(&feed->waiters);
}

void removal_feed_end(struct removal_feed *feed)
{
    if (!feed)
        return;
    wake_waiters(feed);
    *feed->source.feed = NULL;
    LIST_REMOVE(feed, link);
    free(feed);
}

void removal_feeds_end(struct removal_feeds *feeds)
{
    for (struct removal_feed *feed = LIST_FIRST(feeds), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        removal_feed_end(feed);
    }
}

void removal_feed_add(struct removal_feed *feed, const struct object *object)
{
    /* Every reader is about to lose track, so this is how a feed without readers ends. */
    if (feed->end - feed->read_end == FEED_REMOVALS_MAX) {
        removal_feed_end(feed);
        return;
    }
    wake_waiters(feed);
    const struct node *node = object_node(object);
    struct cairn_removal *removal = &feed->ring[feed->end++ % FEED_REMOVALS_MAX];
    *removal = (struct cairn_removal){
        .group = object->group,
        .shard = object->slot - feed->source.layout->groups[object->group].first_slot,
        .end_token = node->end_token,
        .hash_bytes = node->hash_bytes};
    memcpy(removal->hash, node_hash(node).data, node->hash_bytes);
}

static enum cairn_status make_room(struct removal_feeds *feeds, const struct tenant *tenant,
                                   uint64_t now_ns, struct error *error)
{
    unsigned count = 0;
    unsigned own_count = 0;
    for (struct removal_feed *feed = LIST_FIRST(feeds), *next; feed; feed = next) {
        next = LIST_NEXT(feed, link);
        if (now_ns - feed->read_ns > FEED_IDLE_MS * NS_PER_MS) {
            removal_feed_end(feed);
        } else {
            count++;
            own_count += feed->source.tenant == tenant;
        }
    }
    unsigned count_max = FEEDS_MAX - (own_count < TENANT_RESERVED_FEEDS ? 0 : RESERVED_FEEDS);
    if (count < count_max && own_count < TENANT_FEEDS_MAX)
        return CAIRN_OK;
    return FAIL(error, CAIRN_LIMIT,
                "clients already follow the removals of %u layouts of this tenant (at most %d), "
                "and of %u in all (at most %u)",
                own_count, TENANT_FEEDS_MAX, count, count_max);
}

static enum cairn_status start_feed(struct removal_feeds *feeds, struct feed_source source,
                                    uint64_t id, uint64_t now_ns, struct error *error)
{
    enum cairn_status status = make_room(feeds, source.tenant, now_ns, error);
    if (status != CAIRN_OK)
        return status;
    struct removal_feed *feed = *source.feed = malloc(sizeof *feed);
    if (!feed)
        return FAIL_NO_MEMORY(error);
    /* Field by field, so that the ring's pages stay untouched until they are needed. */
    feed->source = source;
    feed->id = id;
    feed->end = 0;
    LIST_INIT(&feed->waiters);
    LIST_INSERT_HEAD(feeds, feed, link);
    return CAIRN_OK;
}

enum cairn_status removal_feed_read(struct removal_feeds *feeds, struct feed_source source,
                                    uint64_t now_ns, struct removal_reading *reading,
                                    struct error *error)
{
    enum cairn_status status =
        *source.feed ? CAIRN_OK : start_feed(feeds, source, reading->new_feed_id, now_ns, error);
    if (status != CAIRN_OK)
        return status;
    struct removal_feed *feed = *source.feed;
    feed->read_end = feed->end;
    feed->read_ns = now_ns;
    reading->has_lost = reading->feed_id != feed->id || reading->position > feed->end ||
                        feed->end - reading->position > FEED_REMOVALS_MAX;
    reading->feed_id = feed->id;
    if (reading->has_lost)
        reading->position = feed->end;
    size_t count = MIN(feed->end - reading->position, FEED_PAGE_REMOVALS_MAX);
    if (!VECTOR_RESERVE(&reading->removals, count))
        return FAIL_NO_MEMORY(error);
    while (reading->removals.count < count)
        VECTOR_PUSH(&reading->removals, feed->ring[reading->position++ % FEED_REMOVALS_MAX]);
    reading->has_more = reading->position < feed->end;
    return CAIRN_OK;
}
