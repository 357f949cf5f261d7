/* Reads objects from the disk into RAM, and checks them. */
#include "storage/disk/load.h"

#include "base/text.h"
#include "storage/disk/payload_io.h"

#include <assert.h>

/* One job's share: enough to keep a drive busy, and little enough to spread over the threads. */
#define READ_LOADS_MAX 64
#define READ_BYTES_MAX (4 * MIB)
#define INLINE_WEIGHT_BYTES (256 * KIB) /* RocksDB reads one at a time */
#define STUCK_POLL_NS (100 * NS_PER_MS)

struct load {
    struct object *object;      /* has an I/O reference */
    struct extent_list extents; /* its own, since a delete frees the object's */
    uint64_t digest;
    struct record_key key;
    enum cairn_status status;
    struct error *error; /* NULL unless it failed: thousands of these may be queued */
    LIST_HEAD(, load_waiter) waiters;
    SLIST_ENTRY(load) stuck_link;
    UT_hash_handle by_object;
    uint64_t checksums[];
};

struct read_job {
    struct job job;
    struct loader *loader;
    uint64_t weight_bytes;
    uint32_t count;
    struct load *loads[READ_LOADS_MAX];
};

static void conclude(struct load *load, enum cairn_status status, struct error *error)
{
    if (status == CAIRN_OK &&
        checksums_digest(load->checksums, load->object->bytes) != load->digest)
        status = FAIL(error, CAIRN_CORRUPT, "it fails its checksum");
    load->status = status;
    if (status != CAIRN_OK && (load->error = malloc(sizeof *error)))
        *load->error = *error;
}

static void read_together(const struct store_config *config, struct load **loads, uint32_t count)
{
    struct payload payloads[READ_LOADS_MAX] = {0};
    struct error error;
    for (uint32_t i = 0; i < count; i++)
        payloads[i] = (struct payload){.object = loads[i]->object,
                                       .extents = &loads[i]->extents,
                                       .checksums = loads[i]->checksums};
    enum cairn_status status = payloads_move(config, payloads, count, false, &error);
    for (uint32_t i = 0; i < count; i++) {
        /* One bad sector must not cost the others. */
        if (status != CAIRN_OK && count > 1)
            read_together(config, &loads[i], 1);
        else
            conclude(loads[i], status, &error);
    }
}

static void read_work(struct job *job)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    const struct store_config *config = read->loader->config;
    struct load *loads[READ_LOADS_MAX];
    uint32_t count = 0;
    for (uint32_t i = 0; i < read->count; i++) {
        struct load *load = read->loads[i];
        struct error error;
        enum cairn_status status =
            extent_list_count(&load->extents) > 0
                ? CAIRN_OK
                : payload_read_inline(config, load->object, record_key_slice(&load->key), &error);
        if (status == CAIRN_OK)
            loads[count++] = load;
        else
            conclude(load, status, &error);
    }
    read_together(config, loads, count);
}

/* An unreadable object is dropped, or every later lookup would promise it again. */
static void drop_unreadable(struct loader *loader, struct object *object, const struct load *load)
{
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, node_hash(object_node(object)).data, object_node(object)->hash_bytes);
    config_warn(loader->config, "dropped an object of layout \"%s\", group %u, hash %s: %s",
                object_keyspace(object)->layout->name, (unsigned)object->group, hash,
                load->error ? load->error->text : cairn_status_text(load->status));
    loader->index->stats->damaged_objects++;
    loader->index->stats->disk_errors += load->status == CAIRN_DISK_ERROR;
    disk_tier_remove_object(loader->disk, object, MISS_EVICTED);
}

static void notify_waiters(struct load *load, enum cairn_status status)
{
    for (struct load_waiter *waiter; (waiter = LIST_FIRST(&load->waiters));) {
        LIST_REMOVE(waiter, link);
        waiter->done(waiter, status);
    }
}

static void end_load(struct loader *loader, struct load *load)
{
    struct object *object = load->object;
    object->loading = false;
    HASH_DELETE(by_object, loader->by_object, load);
    /* A retired keyspace's inline payloads are gone from the disk, which is no damage. */
    if (object->node && load->status != CAIRN_OK && object_keyspace(object)->is_retired)
        disk_tier_remove_object(loader->disk, object, object_keyspace(object)->retired_as);
    if (!object->node)
        load->status = CAIRN_MISS;
    else if (load->status == CAIRN_OK)
        loader->index->stats->disk_read_bytes += object->bytes;
    else if (load->status == CAIRN_CORRUPT || load->status == CAIRN_DISK_ERROR)
        drop_unreadable(loader, object, load);
    else
        object_free_ram(loader->index, object);
    /* Its drive has become unavailable. The object stays, for when that is back. */
    notify_waiters(load, load->status == CAIRN_AGAIN ? CAIRN_DISK_ERROR : load->status);
    object_io_unref(loader->index, object);
    extent_list_clear(&load->extents);
    free(load->error);
    free(load);
}

static void load_done(struct loader *loader, struct load *load)
{
    loader->count--;
    loader->loading_bytes -= object_page_bytes(load->object);
    loader->index->stats->disk_errors += load->status == CAIRN_AGAIN;
    if (load->status != CAIRN_OK && extent_list_count(&load->extents) > 0) {
        unsigned drive = extent_drive(*extent_list_items(&load->extents));
        if (loader->config->disk->stuck_drives & drive_bit(drive)) {
            SLIST_INSERT_HEAD(&loader->stuck[drive], load, stuck_link);
            loader->stuck_drives |= drive_bit(drive);
            notify_waiters(load, CAIRN_DISK_ERROR);
            return;
        }
    }
    end_load(loader, load);
}

uint64_t load_release_stuck(struct loader *loader, uint64_t now_ns)
{
    if (!loader->stuck_drives)
        return NEVER_NS;
    uint32_t released = 0;
    FOR_EACH_DRIVE (i, loader->stuck_drives & ~loader->config->disk->stuck_drives) {
        for (struct load *load; (load = SLIST_FIRST(&loader->stuck[i]));) {
            if (released++ == READ_LOADS_MAX)
                return now_ns;
            SLIST_REMOVE_HEAD(&loader->stuck[i], stuck_link);
            end_load(loader, load);
        }
        loader->stuck_drives &= ~drive_bit(i);
    }
    return now_ns + STUCK_POLL_NS;
}

static void read_done(struct job *job)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    for (uint32_t i = 0; i < read->count; i++)
        load_done(read->loader, read->loads[i]);
    free(read);
}

void load_submit(struct loader *loader)
{
    struct read_job *read = loader->next_read;
    loader->next_read = NULL;
    if (read)
        loader->config->executor->submit(loader->config->executor, &read->job);
}

/* False without memory. */
static bool join_read(struct loader *loader, struct load *load)
{
    struct read_job *read = loader->next_read;
    if (!read) {
        read = loader->next_read = malloc(sizeof *read);
        if (!read)
            return false;
        *read = (struct read_job){.job = {.kind = JOB_READ, .work = read_work, .done = read_done},
                                  .loader = loader};
    }
    read->loads[read->count++] = load;
    read->weight_bytes +=
        load->object->bytes + (object_is_inline(load->object) ? INLINE_WEIGHT_BYTES : 0);
    if (read->count == READ_LOADS_MAX || read->weight_bytes >= READ_BYTES_MAX)
        load_submit(loader);
    return true;
}

bool load_start(struct loader *loader, struct object *object)
{
    struct load *load = malloc(sizeof *load + piece_count(object->bytes) * sizeof(uint64_t));
    if (!load)
        return false;
    *load =
        (struct load){.object = object, .digest = object->digest, .key = object_record_key(object)};
    HASH_ADD(by_object, loader->by_object, object, sizeof object, load);
    if (!HASH_WAS_ADDED(load->by_object) || !extent_list_copy(&load->extents, &object->disk) ||
        !object_take_ram(loader->index, object) || !join_read(loader, load)) {
        if (object->has_ram)
            object_free_ram(loader->index, object);
        if (HASH_WAS_ADDED(load->by_object))
            HASH_DELETE(by_object, loader->by_object, load);
        extent_list_clear(&load->extents);
        free(load);
        return false;
    }
    object_io_ref(loader->index, object);
    object->loading = true;
    loader->count++;
    loader->loading_bytes += object_page_bytes(object);
    return true;
}

void load_add_waiter(struct loader *loader, struct object *object, struct load_waiter *waiter)
{
    struct load *load;
    HASH_FIND(by_object, loader->by_object, &object, sizeof object, load);
    assert(load);
    LIST_INSERT_HEAD(&load->waiters, waiter, link);
}
