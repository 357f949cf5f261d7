/* Reads objects from the disk into RAM, and checks them. */
#include "storage/promote.h"

#include "base/text.h"
#include "storage/index.h"
#include "storage/payload.h"
#include "storage/room.h"

#include <assert.h>

#define PREFETCH_JOBS_MAX 16384

struct load {
    struct job job;
    struct store *store;
    struct object *object;      /* pinned */
    struct extent_list extents; /* its own, since a delete frees the object's */
    uint64_t digest;
    struct record_key key;
    enum cairn_status status;
    struct error *error; /* NULL unless it failed: thousands of these may be queued */
    LIST_HEAD(, load_waiter) waiters;
    UT_hash_handle by_object;
};

static void load_work(struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load, job);
    struct error error;
    load->status = payload_read(&load->store->config, load->object, &load->extents, load->digest,
                                record_key_slice(&load->key), &error);
    if (load->status != CAIRN_OK && (load->error = malloc(sizeof error)))
        *load->error = error;
}

/* An unreadable object is dropped, or every later lookup would promise it again. */
static void drop_unreadable(struct store *store, struct object *object, const struct load *load)
{
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, node_hash(object_node(object)).data, object_node(object)->hash_bytes);
    store_warn(store, "dropped an object of layout \"%s\", group %u, hash %s: %s",
               object_space(object)->layout->name, (unsigned)object->group, hash,
               load->error ? load->error->text : cairn_status_text(load->status));
    store->stats.damaged_objects++;
    store->stats.disk_errors += load->status == CAIRN_DISK_ERROR;
    object_remove(store, object);
}

static void load_done(struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load, job);
    struct store *store = load->store;
    struct object *object = load->object;
    object->loading = false;
    HASH_DELETE(by_object, store->disk.loads, load);
    store->disk.read_jobs--;
    store->disk.loading_bytes -= object_page_bytes(object);
    if (!object->node)
        load->status = CAIRN_MISS;
    else if (load->status == CAIRN_OK)
        store->stats.disk_read_bytes += object->bytes;
    else if (load->status == CAIRN_CORRUPT || load->status == CAIRN_DISK_ERROR)
        drop_unreadable(store, object, load);
    else
        object_free_ram(store, object);
    for (struct load_waiter *waiter; (waiter = LIST_FIRST(&load->waiters));) {
        LIST_REMOVE(waiter, link);
        waiter->done(waiter, load->status);
    }
    object_unpin(store, object);
    extent_list_clear(&load->extents);
    free(load->error);
    free(load);
}

bool promote_start(struct store *store, struct object *object)
{
    struct load *load = malloc(sizeof *load);
    if (!load)
        return false;
    *load = (struct load){{JOB_READ, load_work, load_done},
                          store,
                          object,
                          .digest = object->digest,
                          .key = object_record_key(object)};
    HASH_ADD(by_object, store->disk.loads, object, sizeof object, load);
    if (!HASH_WAS_ADDED(load->by_object) || !extent_list_copy(&load->extents, &object->disk) ||
        !object_take_ram(store, object)) {
        if (HASH_WAS_ADDED(load->by_object))
            HASH_DELETE(by_object, store->disk.loads, load);
        extent_list_clear(&load->extents);
        free(load);
        return false;
    }
    object_pin(store, object);
    object->loading = true;
    store->disk.read_jobs++;
    store->disk.loading_bytes += object_page_bytes(object);
    store->config.executor->submit(store->config.executor, &load->job);
    return true;
}

void promote_await(struct store *store, struct object *object, struct load_waiter *waiter)
{
    struct load *load;
    HASH_FIND(by_object, store->disk.loads, &object, sizeof object, load);
    assert(load);
    LIST_INSERT_HEAD(&load->waiters, waiter, link);
}

void prefetch_object(struct prefetch *prefetch, struct object *object)
{
    struct store *store = prefetch->store;
    if (prefetch->stopped || object->has_ram)
        return;
    uint64_t bytes = object_page_bytes(object);
    prefetch->stopped =
        store->disk.loading_bytes + bytes > store->config.pool_bytes / 2 ||
        store->disk.read_jobs >= PREFETCH_JOBS_MAX || !TAILQ_EMPTY(&store->waiting_claims) ||
        !room_make_ram(store, bytes, PRESSURE_UNHELD) || !promote_start(store, object);
}
