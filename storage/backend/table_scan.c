/* One thread of a scan fills a ring of buffers with records, and the other empties them. */
#include "storage/backend/table_scan.h"

#include "base/thread_pool.h"

#include <semaphore.h>

#define BUFFER_BYTES (240 * KIB)
/* The reader sets the pace, so it must not have to wait for the other thread to wake up. */
#define BUFFER_COUNT 8

struct read_ahead {
    rocksdb_iterator_t *at;
    const struct deleted_set *deleted;
    struct thread_pool pool; /* of one thread, so the buffers are filled in order */
    sem_t filled;
};

/* It belongs to its task from when that is submitted until it posts `filled`. */
struct scan_buffer {
    struct pool_task task;
    struct read_ahead *ahead;
    struct writer records; /* none: the scan has ended */
};

static void fill(struct pool_task *task)
{
    struct scan_buffer *buffer = CONTAINER_OF(task, struct scan_buffer, task);
    struct read_ahead *ahead = buffer->ahead;
    /* A copy, since the other thread reads the buffers that share a cache line with this one. */
    struct writer records = buffer->records;
    for (records.bytes = 0; records.bytes < BUFFER_BYTES && rocksdb_iter_valid(ahead->at);
         rocksdb_iter_next(ahead->at)) {
        struct slice key = iterator_key(ahead->at);
        struct slice value = iterator_value(ahead->at);
        if (deleted_set_covers(ahead->deleted, key, value))
            value.bytes = 0;
        write_u32(&records, (uint32_t)key.bytes);
        write_raw(&records, key.data, key.bytes);
        write_u32(&records, (uint32_t)value.bytes);
        write_raw(&records, value.data, value.bytes);
    }
    buffer->records = records;
    sem_post(&ahead->filled);
}

static void start_filling(struct scan_buffer *buffer)
{
    if (!thread_pool_submit(&buffer->ahead->pool, &buffer->task))
        fill(&buffer->task);
}

enum cairn_status table_scan(struct tables *tables, const struct deleted_set *deleted,
                             record_fn *visit, void *context, struct error *error)
{
    struct read_ahead ahead = {.at = database_iterator(&tables->database, TABLE_RECORDS),
                               .deleted = deleted};
    struct scan_buffer buffers[BUFFER_COUNT];
    enum cairn_status status = CAIRN_OK;
    thread_pool_init(&ahead.pool, "cairn-scan", 1);
    sem_init(&ahead.filled, 0, 0);
    /* This skips the empty key, which has the count of commits. */
    rocksdb_iter_seek(ahead.at, "\0", 1);
    for (size_t i = 0; i < BUFFER_COUNT; i++) {
        buffers[i] = (struct scan_buffer){.task.run = fill, .ahead = &ahead};
        start_filling(&buffers[i]);
    }
    for (size_t i = 0; status == CAIRN_OK; i = (i + 1) % BUFFER_COUNT) {
        while (sem_wait(&ahead.filled) != 0)
            continue;
        struct reader in = reader_of(writer_slice(&buffers[i].records));
        status = buffers[i].records.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
        if (in.left == 0)
            break;
        while (status == CAIRN_OK && in.left > 0) {
            struct slice key = read_string(&in);
            status = visit(context, key, read_string(&in), error);
        }
        start_filling(&buffers[i]);
    }
    thread_pool_stop(&ahead.pool);
    for (size_t i = 0; i < BUFFER_COUNT; i++)
        writer_free(&buffers[i].records);
    if (status == CAIRN_OK)
        return tables_note(tables, iterator_finish(ahead.at, "read the records", error));
    rocksdb_iter_destroy(ahead.at);
    return status;
}
