/* A store that no server has open. */
#include "storage/offline/offline.h"

#include "storage/backend/directory.h"
#include "storage/backend/drive_ids.h"
#include "storage/disk/payload_io.h"
#include "storage/index/objects.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define LIMIT_BYTES_MIN (64 * MIB)

struct offline_store {
    struct executor executor;
    STAILQ_HEAD(, job) jobs;
    struct clock clock;
    struct store *store;
};

/* -1 if it is missing. */
static off_t file_bytes(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct stat file;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    return stat(path, &file) == 0 ? file.st_size : -1;
}

enum cairn_status offline_open_disk(struct disk_options options, struct disk **disk,
                                    struct error *error)
{
    if (file_bytes(options.path, FORMAT_FILE) < 0)
        return FAIL(error, CAIRN_INVALID, "%s is not a Cairn store: %m", options.path);
    for (size_t i = 0; i < options.extent_path_count; i++) {
        if (file_bytes(options.extent_paths[i], DRIVE_ID_FILE) < 0)
            return FAIL(error, CAIRN_INVALID, "%s is not an extent directory: %m",
                        options.extent_paths[i]);
    }
    off_t extent_file_bytes = file_bytes(options.path, EXTENT_FILE);
    options.limit_bytes = (uint64_t)MAX(extent_file_bytes, (off_t)LIMIT_BYTES_MIN);
    struct disk_traits traits;
    return disk_rocksdb_open(&options, disk, &traits, error);
}

static uint64_t read_no_time(struct clock *clock)
{
    (void)clock;
    return 0;
}

static void queue_job(struct executor *executor, struct job *job)
{
    STAILQ_INSERT_TAIL(&CONTAINER_OF(executor, struct offline_store, executor)->jobs, job, link);
}

enum cairn_status offline_recover(struct disk *disk, warn_fn *warn,
                                  struct offline_store **recovered, struct error *error)
{
    struct offline_store *offline = malloc(sizeof *offline);
    if (!offline)
        return FAIL_NO_MEMORY(error);
    *offline =
        (struct offline_store){.executor = {.submit = queue_job, .write_jobs_max = 1},
                               .clock = {.monotonic_ns = read_no_time, .unix_s = read_no_time}};
    STAILQ_INIT(&offline->jobs);
    /* Any object fits, or it would take no part in hits. The pool exists only during a read. */
    struct store_config config = {.pool_bytes = OBJECT_BYTES_MAX,
                                  .entries_max = UINT64_MAX,
                                  .clock = &offline->clock,
                                  .warn = warn,
                                  .disk = disk,
                                  .executor = &offline->executor,
                                  .disk_bytes = INT64_MAX};
    enum cairn_status status = store_create(&config, &offline->store, error);
    if (status == CAIRN_OK)
        *recovered = offline;
    else
        free(offline);
    return status;
}

struct store *offline_get_store(const struct offline_store *offline)
{
    return offline->store;
}

enum cairn_status offline_commit(struct offline_store *offline, struct error *error)
{
    while (store_run(offline->store), store_has_jobs(offline->store)) {
        struct job *job = STAILQ_FIRST(&offline->jobs);
        if (!job)
            continue;
        STAILQ_REMOVE_HEAD(&offline->jobs, link);
        job->work(job);
        job->done(job);
    }
    if (store_stats(offline->store).disk_failing)
        return FAIL(error, CAIRN_DISK_ERROR, "the damaged records could not be removed");
    return CAIRN_OK;
}

/* To the start of the configuration's pool. */
static enum cairn_status read_checked(const struct store_config *config,
                                      const struct object *object, struct error *error)
{
    uint64_t checksums[OBJECT_BYTES_MAX / PIECE_BYTES];
    struct record_key key = object_record_key(object);
    struct object copy = {.bytes = object->bytes};
    uint32_t pages = (uint32_t)(object_page_bytes(object) / PAGE_BYTES);
    enum cairn_status status = CAIRN_OK;
    if (pages > 0 && !extent_list_append(&copy.ram, extent_at(0, pages)))
        status = FAIL_NO_MEMORY(error);
    if (status == CAIRN_OK && object_is_inline(object))
        status = payload_read_inline(config, &copy, record_key_slice(&key), error);
    if (status == CAIRN_OK)
        status = payloads_move(
            config,
            &(struct payload){.object = &copy, .extents = &object->disk, .checksums = checksums}, 1,
            false, error);
    if (status == CAIRN_OK && checksums_digest(checksums, object->bytes) != object->digest)
        status = FAIL(error, CAIRN_CORRUPT, "the object fails its checksum");
    extent_list_clear(&copy.ram);
    return status == CAIRN_AGAIN ? CAIRN_DISK_ERROR : status;
}

enum cairn_status offline_read(struct offline_store *offline, struct keyspace *keyspace,
                               const struct batch_entry *entry, void *into, struct error *error)
{
    const struct node *node = tree_find(&keyspace->tree, entry->hash);
    const struct object *object =
        node && layout_has_shard(keyspace->layout, entry->group, entry->shard)
            ? node_find_object(node, layout_slot(keyspace->layout, entry->group, entry->shard))
            : NULL;
    if (!object || object->bytes != entry->bytes)
        return FAIL(error, CAIRN_MISS, "%s", cairn_status_text(CAIRN_MISS));
    struct store_config config = *store_index(offline->store)->config;
    config.pool = aligned_alloc(PAGE_BYTES, MAX(PAGE_BYTES, object_page_bytes(object)));
    if (!config.pool)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = read_checked(&config, object, error);
    if (status == CAIRN_OK)
        memcpy(into, config.pool, object->bytes);
    free(config.pool);
    return status;
}

void offline_close(struct offline_store *offline)
{
    if (offline)
        store_destroy(offline->store);
    free(offline);
}
