/* When a pass of erasing runs, and over which keys. */
#include "storage/backend/eraser.h"

#include "base/clock.h"
#include "storage/backend/compaction.h"
#include "storage/backend/directory.h"

#include <fcntl.h>
#include <unistd.h>

#define DELAY_NS (4 * NS_PER_S) /* lets a burst of deletes share a pass */
/* These two bound what a stream of deletes can make RocksDB rewrite. */
#define INTERVAL_NS (15 * NS_PER_S)
#define TIME_SHARE 5 /* passes run for at most a fifth of the time */

#define SLOT_BYTES 2 /* end an object's key */

static void span_join(struct key_span *span, const struct key_span *other)
{
    if (!span->has_keys || memcmp(other->first, span->first, sizeof span->first) < 0) {
        memcpy(span->first, other->first, sizeof span->first);
        span->first_bytes = other->first_bytes;
    }
    if (!span->has_keys || memcmp(other->last, span->last, sizeof span->last) > 0)
        memcpy(span->last, other->last, sizeof span->last);
    span->has_keys = true;
}

/* Without the slot, the span also has the key of the object's node. */
void eraser_add(struct eraser *eraser, struct slice key)
{
    size_t end = key.bytes > RECORD_PREFIX_BYTES ? key.bytes - SLOT_BYTES : key.bytes;
    struct key_span span = {.first_bytes = end > 0 ? end - 1 : 0};
    memset(span.last, UINT8_MAX, sizeof span.last);
    for (size_t i = 0; i < span.first_bytes; i++)
        span.first[i] = span.last[i] = key.data[i + 1];
    if (!eraser->waiting.has_keys)
        eraser->due_ns = monotonic_ns() + DELAY_NS;
    span_join(&eraser->waiting, &span);
    eraser->has_purge |= key.bytes == RECORD_PREFIX_BYTES;
}

static bool erase_span(const struct eraser *eraser, enum table table, uint8_t tag)
{
    const struct key_span *span = &eraser->erasing;
    uint8_t first[1 + sizeof span->first] = {tag};
    uint8_t last[1 + sizeof span->last] = {tag};
    memcpy(first + 1, span->first, sizeof span->first);
    memcpy(last + 1, span->last, sizeof span->last);
    return compaction_erase(eraser->database, table, (struct slice){first, 1 + span->first_bytes},
                            (struct slice){last, sizeof last});
}

static void run_pass(struct pool_task *task)
{
    struct eraser *eraser = CONTAINER_OF(task, struct eraser, task);
    uint64_t start_ns = eraser->started_ns;
    eraser->has_erased = compaction_end_log(eraser->database) &&
                         erase_span(eraser, TABLE_PAYLOADS, OBJECT_RECORD_TAG) &&
                         erase_span(eraser, TABLE_RECORDS, OBJECT_RECORD_TAG) &&
                         erase_span(eraser, TABLE_RECORDS, NODE_RECORD_TAG);
    eraser->rest_until_ns = start_ns + MAX(INTERVAL_NS, TIME_SHARE * (monotonic_ns() - start_ns));
    sem_post(&eraser->has_ended);
}

static void end_pass(struct eraser *eraser, bool has_erased)
{
    const struct database_config *config = eraser->database->config;
    eraser->is_running = false;
    eraser->next_ns = eraser->rest_until_ns;
    if (!has_erased) {
        span_join(&eraser->waiting, &eraser->erasing);
    } else if (!eraser->waiting.has_keys) {
        unlinkat(config->directory, ERASING_FILE, 0);
        eraser->is_marked = false;
    }
}

void eraser_poll(struct eraser *eraser)
{
    if (eraser->is_running && sem_trywait(&eraser->has_ended) == 0)
        end_pass(eraser, eraser->has_erased);
    uint64_t now_ns = monotonic_ns();
    uint64_t next_ns = eraser->has_purge ? MIN(eraser->next_ns, eraser->started_ns + INTERVAL_NS)
                                         : eraser->next_ns;
    if (eraser->is_running || !eraser->waiting.has_keys || now_ns < MAX(eraser->due_ns, next_ns))
        return;
    eraser->started_ns = now_ns;
    eraser->has_purge = false;
    eraser->erasing = eraser->waiting;
    eraser->is_running = thread_pool_submit(&eraser->thread, &eraser->task);
    eraser->waiting.has_keys = !eraser->is_running;
}

/* A compaction that is cut short does not say so. */
void eraser_interrupt(struct eraser *eraser)
{
    if (!eraser->is_running)
        return;
    bool has_ended = sem_trywait(&eraser->has_ended) == 0;
    if (!has_ended) {
        rocksdb_disable_manual_compaction(eraser->database->db);
        while (sem_wait(&eraser->has_ended) != 0)
            continue;
        rocksdb_enable_manual_compaction(eraser->database->db);
    }
    end_pass(eraser, has_ended && eraser->has_erased);
}

enum cairn_status eraser_mark(struct eraser *eraser, struct error *error)
{
    if (eraser->is_marked)
        return CAIRN_OK;
    enum cairn_status status =
        directory_replace_file(eraser->database->config->directory, ERASING_FILE, "", 0, error);
    eraser->is_marked = status == CAIRN_OK;
    return status;
}

void eraser_open(struct eraser *eraser, const struct database *database)
{
    *eraser = (struct eraser){.database = database, .task.run = run_pass};
    thread_pool_init(&eraser->thread, "cairn-erase", 1);
    sem_init(&eraser->has_ended, 0, 0);
    eraser->is_marked = faccessat(database->config->directory, ERASING_FILE, F_OK, 0) == 0;
    if (eraser->is_marked)
        eraser_add(eraser, (struct slice){0});
}

void eraser_close(struct eraser *eraser)
{
    if (!eraser->database)
        return;
    eraser_interrupt(eraser);
    thread_pool_stop(&eraser->thread);
}
