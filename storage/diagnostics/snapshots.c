/* Copies tenants, layouts and each tenant's log of recent lookups. */
#include "storage/diagnostics/snapshots.h"

#include "storage/index/index.h"

#define PAGE_LAYOUTS 16

struct tenant_snapshot snapshot_tenant(const struct tenant *tenant)
{
    return (struct tenant_snapshot){.info = tenant->info,
                                    .usage = {.objects = tenant->info.objects,
                                              .ram_bytes = tenant->ram_bytes,
                                              .disk_bytes = tenant->disk_bytes,
                                              .pinned_bytes = tenant->pinned_bytes}};
}

void snapshot_tenants(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *only)
{
    for (const struct tenant *tenant = only ? only : store_next_tenant(store, NULL); tenant;
         tenant = only ? NULL : store_next_tenant(store, tenant)) {
        if (tenant_is_listed(tenant))
            VECTOR_PUSH(&snapshot->tenants, snapshot_tenant(tenant));
    }
}

static struct layout_snapshot copy_keyspace(const struct keyspace *keyspace)
{
    size_t bytes = keyspace->layout->slot_count * sizeof *keyspace->sizes;
    struct layout_snapshot copy = {.layout = layout_share(keyspace->layout),
                                   .sizes = malloc(bytes),
                                   .totals = keyspace->totals};
    if (copy.sizes)
        memcpy(copy.sizes, keyspace->sizes, bytes);
    memcpy(copy.group_usage, keyspace->group_usage, sizeof copy.group_usage);
    return copy;
}

void snapshot_layouts(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant, uint64_t *cursor)
{
    const struct keyspace *keyspace = store_next_keyspace(store, NULL);
    for (size_t count = 0; keyspace && count < PAGE_LAYOUTS;
         keyspace = store_next_keyspace(store, keyspace)) {
        if (keyspace->info.id >= *cursor && keyspace->info.tenant == tenant)
            count += VECTOR_PUSH(&snapshot->layouts, copy_keyspace(keyspace));
    }
    *cursor = keyspace ? keyspace->info.id : 0;
}

struct diagnosis_snapshot snapshot_diagnosis(const struct store *store,
                                             const struct keyspace *keyspace,
                                             const struct diagnosis *diagnosis)
{
    const uint32_t *lost = diagnosis->lost_tokens;
    const struct keyspace *other =
        lost[MISS_OTHER_LAYOUT] > 0 || lost[MISS_OTHER_CHAIN_ROOT] > 0
            ? store_find(store, keyspace->info.tenant, &diagnosis->other_layout)
            : NULL;
    return (struct diagnosis_snapshot){.found = *diagnosis,
                                       .layout = layout_share(keyspace->layout),
                                       .other = other ? layout_share(other->layout) : NULL,
                                       .shards_needed =
                                           keyspace->shards_needed[diagnosis->first.group]};
}

void snapshot_note_lookup(struct store *store, const struct keyspace *keyspace,
                          const struct cairn_chain *chain, const struct diagnosis *diagnosis,
                          const struct lookup_asker *asker)
{
    struct tenant *tenant = keyspace->info.tenant;
    if (chain->count == 0 ||
        (!tenant->recent && !(tenant->recent = calloc(RECENT_LOOKUPS_MAX, sizeof *tenant->recent))))
        return;
    struct lookup_record *record = &tenant->recent[tenant->recent_count++ % RECENT_LOOKUPS_MAX];
    struct index *index = store_index(store);
    struct clock *clock = index->config->clock;
    *record = (struct lookup_record){.layout = keyspace->layout->fingerprint,
                                     .diagnosis = *diagnosis,
                                     .source.unix_s = clock->unix_s(clock)};
    struct lookup_source *source = &record->source;
    memcpy(source->first_hash, chain->hashes, sizeof source->first_hash);
    memcpy(source->client, asker->client, strnlen(asker->client, sizeof source->client - 1));
    memcpy(source->client_name, asker->client_name,
           strnlen(asker->client_name, CLIENT_NAME_BYTES_MAX));
    if (asker->request_id.bytes == 0)
        return;
    memcpy(source->request_id, asker->request_id.data,
           MIN(asker->request_id.bytes, REQUEST_ID_BYTES_MAX));
    request_log_add(&tenant->requests, &index->request_pages, record);
}

struct record_copier {
    struct store_snapshot *snapshot;
    const struct store *store;
    const struct tenant *tenant;
};

static void copy_record(void *context, const struct lookup_record *record)
{
    const struct record_copier *copier = context;
    const struct keyspace *keyspace = store_find(copier->store, copier->tenant, &record->layout);
    if (keyspace)
        VECTOR_PUSH(&copier->snapshot->lookups,
                    (struct lookup_snapshot){.diagnosis = snapshot_diagnosis(
                                                 copier->store, keyspace, &record->diagnosis),
                                             .source = record->source});
}

void snapshot_lookups(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant)
{
    struct record_copier copier = {.snapshot = snapshot, .store = store, .tenant = tenant};
    for (uint64_t age = 1; age <= MIN(tenant->recent_count, RECENT_LOOKUPS_MAX); age++)
        copy_record(&copier, &tenant->recent[(tenant->recent_count - age) % RECENT_LOOKUPS_MAX]);
}

void snapshot_request(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant, struct slice request_id, uint64_t *cursor)
{
    struct record_copier copier = {.snapshot = snapshot, .store = store, .tenant = tenant};
    request_log_search(&tenant->requests, request_id, cursor, copy_record, &copier);
}

void snapshot_free(struct store_snapshot *snapshot)
{
    VECTOR_FOREACH (entry, &snapshot->layouts) {
        layout_free(entry->layout);
        free(entry->sizes);
    }
    VECTOR_FOREACH (lookup, &snapshot->lookups) {
        layout_free(lookup->diagnosis.layout);
        layout_free(lookup->diagnosis.other);
    }
    VECTOR_FREE(&snapshot->tenants);
    VECTOR_FREE(&snapshot->layouts);
    VECTOR_FREE(&snapshot->lookups);
}
