/* Flushes, waits for the journal, and disk failures. */
#include "storage/durability.h"

#include "storage/index.h"
#include "storage/journal.h"

#define RETRY_NS NS_PER_S
#define FAILURES_PER_WARNING 60

static bool covers(const struct waiter *waiter, const struct object *object)
{
    return (!waiter->space || waiter->space == object_space(object)) &&
           object->sequence <= waiter->sequence;
}

static void add_waiter(struct store *store, struct waiter *waiter, struct space *space,
                       uint64_t objects)
{
    *waiter = (struct waiter){waiter->done,
                              CAIRN_PENDING,
                              .space = space,
                              .sequence = store->sequence,
                              .objects_left = objects,
                              .commit_number = journal_covering_commit(store)};
    TAILQ_INSERT_TAIL(&store->disk.waiters, waiter, link);
}

void store_await_journal(struct store *store, struct waiter *waiter)
{
    add_waiter(store, waiter, NULL, 0);
}

static bool is_pending_flush(const struct waiter *waiter)
{
    return waiter->is_flush && waiter->status == CAIRN_PENDING;
}

static void fail_for_loss(struct waiter *waiter)
{
    waiter->status = FAIL(&waiter->error, CAIRN_DISK_ERROR,
                          "objects were dropped before they were written, because the disk was "
                          "failing or too small");
}

/* Reports a loss once, to all who are flushing then: they can store the objects again. */
static void report_lost_puts(struct store *store, struct space *only)
{
    for (struct space *space = only ? only : store->spaces; space;
         space = only ? NULL : store_next_space(store, space)) {
        if (!space->lost_puts)
            continue;
        space->lost_puts = false;
        struct waiter *waiter;
        TAILQ_FOREACH (waiter, &store->disk.waiters, link) {
            if (is_pending_flush(waiter) && (!waiter->space || waiter->space == space))
                fail_for_loss(waiter);
        }
    }
}

void store_flush(struct store *store, struct space *space, struct waiter *waiter)
{
    add_waiter(store, waiter, space,
               space ? space->unwritten_objects : store->stats.unwritten_objects);
    waiter->is_flush = true;
    if (!store_has_disk(store))
        waiter->status =
            FAIL(&waiter->error, CAIRN_NO_DISK, "%s", cairn_status_text(CAIRN_NO_DISK));
    for (size_t i = 0; i < URGENCIES; i++) {
        struct handle_list *queue = &store->disk.queues[i];
        for (struct object *object = handle_list_next(queue, NULL), *next; object; object = next) {
            next = handle_list_next(queue, object);
            if (covers(waiter, object))
                object_require_write(store, object);
        }
    }
}

void store_cancel_wait(struct store *store, struct waiter *waiter)
{
    TAILQ_REMOVE(&store->disk.waiters, waiter, link);
}

void durability_note_settled(struct store *store, const struct object *object)
{
    struct waiter *waiter;
    TAILQ_FOREACH (waiter, &store->disk.waiters, link) {
        if (waiter->objects_left > 0 && covers(waiter, object))
            waiter->objects_left--;
    }
}

void durability_note_dropped(struct store *store, const struct object *object)
{
    store->stats.dropped_unwritten++;
    object_space(object)->lost_puts |= !object->droppable;
    /* A flush may wait even for a droppable object: one that was being written at its start. */
    struct waiter *waiter;
    TAILQ_FOREACH (waiter, &store->disk.waiters, link) {
        if (is_pending_flush(waiter) && covers(waiter, object))
            fail_for_loss(waiter);
    }
}

void durability_fail(struct store *store, const struct error *cause)
{
    struct disk_tier *disk = &store->disk;
    if (disk->failure_count++ % FAILURES_PER_WARNING == 0)
        store_warn(store, "the disk tier fails, so new objects stay in RAM alone: %s", cause->text);
    disk->failing = true;
    disk->retry_ns = store_now_ns(store) + RETRY_NS;
    store->stats.disk_errors++;
    struct waiter *waiter;
    TAILQ_FOREACH (waiter, &disk->waiters, link) {
        /* Deletes go on for as long as records can be written. */
        if (waiter->status == CAIRN_PENDING && (waiter->is_flush || disk->journal.broken))
            waiter->status =
                FAIL(&waiter->error, CAIRN_DISK_ERROR, "the disk tier fails: %s", cause->text);
    }
}

static enum cairn_status outcome(struct store *store, struct waiter *waiter)
{
    const struct journal *journal = &store->disk.journal;
    if (waiter->status != CAIRN_PENDING)
        return waiter->status;
    if (journal->incomplete)
        return FAIL(&waiter->error, CAIRN_NO_MEMORY,
                    "the server ran out of memory for a record; restart it");
    if (waiter->objects_left > 0 || journal->finished_number < waiter->commit_number)
        return CAIRN_PENDING;
    if (waiter->is_flush)
        report_lost_puts(store, waiter->space);
    return waiter->status == CAIRN_PENDING ? CAIRN_OK : waiter->status;
}

bool durability_notify(struct store *store)
{
    struct waiter *waiter;
    TAILQ_FOREACH (waiter, &store->disk.waiters, link)
        waiter->status = outcome(store, waiter);
    bool any = false;
    /* A callback may add or cancel waiters, so the search starts over after each. */
    for (waiter = TAILQ_FIRST(&store->disk.waiters); waiter;) {
        if (waiter->status == CAIRN_PENDING) {
            waiter = TAILQ_NEXT(waiter, link);
            continue;
        }
        TAILQ_REMOVE(&store->disk.waiters, waiter, link);
        waiter->done(waiter);
        any = true;
        waiter = TAILQ_FIRST(&store->disk.waiters);
    }
    return any;
}
