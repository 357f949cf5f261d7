/* A server and a stopped store behind one set of calls. */
#include "tools/cairnctl/store_reader.h"

#include "pack/objects.h"
#include "reports/reports.h"
#include "storage/offline/offline.h"
#include "tools/common/layout_entries.h"

#include <stdio.h>
#include <stdlib.h>

struct stopped_options stopped_options;

/* Open from its first use until the program ends. */
static struct {
    struct disk *disk;
    struct offline_store *stopped;
    struct store *store;
    struct tenant *tenant;
} offline;

static void warn(const char *text)
{
    fprintf(stderr, "cairnctl: in this view, and not on the disk: %s\n", text);
}

static void close_offline(void)
{
    offline_close(offline.stopped);
    offline.disk->close(offline.disk);
}

static enum cairn_status find_tenant(struct invocation *run)
{
    const char *name = run->tenant;
    name = !name || strcmp(name, DEFAULT_TENANT) == 0 ? "" : name;
    offline.tenant = NULL;
    while ((offline.tenant = store_next_tenant(offline.store, offline.tenant))) {
        if (strcmp(tenant_info(offline.tenant)->name, name) == 0)
            return CAIRN_OK;
    }
    return FAIL(&run->error, CAIRN_INVALID,
                "the store has no tenant \"%s\"; cairnctl usage --dir lists them", name);
}

static enum cairn_status open_offline(struct invocation *run)
{
    const struct cli_list *extents = &stopped_options.extent_directories;
    struct disk_options options = {.path = stopped_options.directory,
                                   .extent_paths = extents->all,
                                   .extent_path_count = extents->count,
                                   .warn = warn,
                                   .is_read_only = true};
    enum cairn_status status = offline_open_disk(options, &offline.disk, &run->error);
    if (status != CAIRN_OK)
        return status;
    status = offline_recover(offline.disk, warn, &offline.stopped, &run->error);
    atexit(close_offline);
    if (status != CAIRN_OK)
        return status;
    offline.store = offline_get_store(offline.stopped);
    return find_tenant(run);
}

static enum cairn_status open_store(struct invocation *run)
{
    if (stopped_options.directory && run->server)
        return MISUSE(run, "give --server or --dir, not both");
    if (stopped_options.directory)
        return offline.store ? CAIRN_OK : open_offline(run);
    if (stopped_options.extent_directories.count > 0)
        return MISUSE(run, "--extent-dir goes with --dir");
    return cli_connect(run);
}

enum cairn_status store_reader_switch_tenant(struct invocation *run, const char *name)
{
    run->tenant = name;
    if (offline.store)
        return find_tenant(run);
    struct cairn_config config = cli_config(run);
    cairn_close(run->client);
    return cli_check(run, cairn_connect(run->server, &config, &run->client));
}

static json_t *offline_status(void)
{
    struct store_stats stats = store_stats(offline.store);
    struct tenant_snapshot tenant = snapshot_tenant(offline.tenant);
    json_t *status = with_field(json_object(), "tenant", report_tenant(&tenant));
    status = with_count(status, "layouts", stats.layouts);
    status = with_count(status, "objects", stats.objects);
    status = with_count(status, "nodes", stats.nodes);
    status = with_count(status, "disk_bytes", stats.disk_bytes);
    status = with_count(status, "pinned_objects", stats.pinned_objects);
    return with_count(status, "pinned_bytes", stats.pinned_bytes);
}

/* Lookups are logged in RAM alone, so a stopped store has none. */
static json_t *offline_list(enum report kind)
{
    struct store_snapshot snapshot = {0};
    uint64_t cursor = 0;
    if (kind == REPORT_TENANTS)
        snapshot_tenants(&snapshot, offline.store, NULL);
    for (bool has_more = kind == REPORT_LAYOUTS; has_more; has_more = cursor != 0)
        snapshot_layouts(&snapshot, offline.store, offline.tenant, &cursor);
    json_t *list = kind == REPORT_TENANTS ? report_tenants(&snapshot) : report_layouts(&snapshot);
    snapshot_free(&snapshot);
    return list;
}

enum cairn_status store_reader_report(struct invocation *run, enum report kind, json_t **report)
{
    static report_call_fn *const FETCHES[] = {cairn_server_status, cairn_server_layouts,
                                              cairn_server_tenants, cairn_server_lookups};
    enum cairn_status status = open_store(run);
    if (status != CAIRN_OK)
        return status;
    if (!offline.store)
        return report_fetch(run, FETCHES[kind], report);
    *report = kind == REPORT_STATUS ? offline_status() : offline_list(kind);
    return *report ? CAIRN_OK : FAIL_NO_MEMORY(&run->error);
}

/* A stopped store is never run, so the job gets a scheduler of its own. */
static enum cairn_status offline_explain(struct layout *layout, const struct cairn_chain *chain,
                                         int64_t limit_tokens, json_t **report, struct error *error)
{
    struct scheduler scheduler;
    struct explanation explanation = {0};
    struct explain_job *job;
    scheduler_init(&scheduler, 0);
    enum cairn_status status =
        explanation_start(&(struct explain_question){.store = offline.store,
                                                     .scheduler = &scheduler,
                                                     .tenant = offline.tenant,
                                                     .layout = layout,
                                                     .chain = chain,
                                                     .limit_tokens = limit_tokens,
                                                     .answer = &explanation},
                          &job, error);
    while (scheduler_has_jobs(&scheduler)) {
        scheduler_begin_turn(&scheduler);
        scheduler_run(&scheduler);
    }
    if (status == CAIRN_OK && !(*report = report_explanation(&explanation)))
        status = FAIL_NO_MEMORY(error);
    explanation_free(&explanation);
    return status;
}

enum cairn_status store_reader_explain(struct invocation *run, struct layout *layout,
                                       const struct cairn_chain *chain, int64_t limit_tokens,
                                       json_t **report)
{
    enum cairn_status status = open_store(run);
    if (status != CAIRN_OK)
        return status;
    if (offline.store)
        return offline_explain(layout, chain, limit_tokens, report, &run->error);
    char *text = NULL;
    status = cairn_explain(run->client, layout->json, chain, limit_tokens,
                           REPORT_OPTIONS(run, .flags = 0), &text);
    return report_parse(run, status, text, report);
}

static void find_hit_groups(struct layout_reader *reader, const json_t *sizes)
{
    for (uint32_t i = 0; i < reader->layout->group_count; i++) {
        const struct group *group = &reader->layout->groups[i];
        for (uint32_t shard = 0; shard < group->shards && group->need.form != NEED_NOTHING;
             shard++) {
            const json_t *bytes = json_array_get(json_array_get(sizes, i), shard);
            if (!json_is_integer(bytes) || json_integer_value(bytes) != 0)
                reader->hit_groups |= group_bit(i);
        }
        if (group->need.form == NEED_SNAPSHOT)
            reader->snapshot_groups |= reader->hit_groups & group_bit(i);
    }
}

enum cairn_status layout_reader_open(struct invocation *run, const json_t *entry,
                                     struct layout_reader *reader)
{
    *reader = (struct layout_reader){0};
    enum cairn_status status = layout_entry_parse(entry, &reader->layout, &run->error);
    if (status != CAIRN_OK)
        return status;
    find_hit_groups(reader, json_object_get(entry, "sizes"));
    if (!offline.store)
        return cli_open(run, reader->layout->json, &reader->cache);
    reader->keyspace = store_find(offline.store, offline.tenant, &reader->layout->fingerprint);
    return CAIRN_OK;
}

void layout_reader_close(struct layout_reader *reader)
{
    layout_free(reader->layout);
    cairn_cache_close(reader->cache);
    *reader = (struct layout_reader){0};
}

enum cairn_status layout_reader_each_object(struct invocation *run,
                                            const struct layout_reader *reader, info_fn *visit,
                                            void *context, const enum cairn_status *outcome)
{
    uint64_t cursor = 0;
    enum cairn_status status;
    do {
        struct cairn_page *page = NULL;
        status =
            reader->keyspace
                ? store_list(offline.store, reader->keyspace, &cursor, visit, context, &run->error)
                : cli_check(run, cairn_list(reader->cache, cursor, REPORT_OPTIONS(run, .flags = 0),
                                            &page));
        for (size_t i = 0; page && i < page->count; i++)
            visit(context, &page->infos[i], page->tags[i]);
        cursor = page ? page->cursor : cursor;
        cairn_free(page);
    } while (status == CAIRN_OK && *outcome == CAIRN_OK && cursor != 0);
    return status == CAIRN_OK ? *outcome : status;
}

enum cairn_status layout_reader_each_boundary(struct invocation *run,
                                              const struct layout_reader *reader,
                                              boundary_fn *visit, void *context)
{
    uint64_t cursor = 0;
    enum cairn_status status;
    do {
        struct cairn_boundary_page *page = NULL;
        status =
            reader->keyspace
                ? store_list_boundaries(offline.store, reader->keyspace, &cursor, visit, context,
                                        &run->error)
                : cli_check(run, cairn_list_boundaries(reader->cache, cursor,
                                                       REPORT_OPTIONS(run, .flags = 0), &page));
        for (size_t i = 0; page && i < page->count; i++)
            visit(context, &page->boundaries[i]);
        cursor = page ? page->cursor : cursor;
        cairn_free(page);
    } while (status == CAIRN_OK && cursor != 0);
    return status;
}

struct cairn_object object_of_key(const struct key *key)
{
    return (struct cairn_object){
        .group = key->group, .shard = key->shard, .hash = key->hash, .hash_bytes = key->hash_bytes};
}

static struct batch_entry entry_of_key(const struct key *key, uint64_t bytes)
{
    return (struct batch_entry){.group = key->group,
                                .shard = key->shard,
                                .hash = {key->hash, key->hash_bytes},
                                .bytes = bytes};
}

struct tagged_info {
    struct cairn_info *info;
    uint64_t *tag;
};

static void copy_info(void *context, const struct cairn_info *info, uint64_t tag)
{
    const struct tagged_info *into = context;
    *into->info = *info;
    *into->tag = tag;
}

enum cairn_status layout_reader_stat(struct invocation *run, const struct layout_reader *reader,
                                     const struct key *key, struct cairn_info *info, uint64_t *tag)
{
    if (!reader->keyspace) {
        struct cairn_object object = object_of_key(key);
        struct cairn_origin origin = {0};
        enum cairn_status status = cairn_stat(reader->cache, NULL, &object, 1, info,
                                              REPORT_OPTIONS(run, .origins = &origin));
        *tag = origin.tag;
        return cli_check_objects(run, status, &object, 1);
    }
    uint8_t status;
    struct batch_results results = {.statuses = &status};
    struct batch_entry entry = entry_of_key(key, 0);
    store_stat(offline.store, reader->keyspace, &(struct batch){.count = 1, .entries = &entry},
               &results, copy_info, &(struct tagged_info){.info = info, .tag = tag});
    if (status != CAIRN_OK)
        error_set(&run->error, "%s: %s", cairn_status_name(status),
                  *results.reason.text ? results.reason.text : cairn_status_text(status));
    return status;
}

static enum cairn_status read_stopped(struct invocation *run, const struct layout_reader *reader,
                                      const struct key *key, struct cairn_segment into)
{
    struct cairn_info info;
    enum cairn_status status = layout_reader_stat(run, reader, key, &info, &(uint64_t){0});
    if (status != CAIRN_OK)
        return status;
    struct batch_entry entry =
        entry_of_key(key, info.packed_bytes ? info.packed_bytes : into.bytes);
    if (!info.packed_bytes)
        return offline_read(offline.stopped, reader->keyspace, &entry, into.address, &run->error);
    void *packed = malloc(info.packed_bytes);
    status = packed ? offline_read(offline.stopped, reader->keyspace, &entry, packed, &run->error)
                    : FAIL_NO_MEMORY(&run->error);
    if (status == CAIRN_OK)
        status = unpack_object((struct iovec){.iov_base = into.address, .iov_len = into.bytes},
                               packed, (uint32_t)info.packed_bytes, &run->error);
    free(packed);
    return status;
}

enum cairn_status layout_reader_read(struct invocation *run, const struct layout_reader *reader,
                                     const struct key *key, struct cairn_segment into,
                                     uint32_t flags)
{
    if (reader->keyspace)
        return read_stopped(run, reader, key, into);
    struct cairn_object object = object_of_key(key);
    object.segments = &into;
    object.segment_count = 1;
    return cli_check_objects(
        run, cairn_get(reader->cache, NULL, &object, 1, CAIRN_OPTIONS(.flags = flags)), &object, 1);
}
