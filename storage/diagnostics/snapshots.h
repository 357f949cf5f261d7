/*
 * Copies of what the store knows, from which reports/ makes JSON. The store thread takes them. A
 * snapshot points only to layouts, which it shares, and to tenants' names, which last as long as
 * the store. So any thread may read it and free it.
 */
#ifndef CAIRN_STORAGE_DIAGNOSTICS_SNAPSHOTS_H
#define CAIRN_STORAGE_DIAGNOSTICS_SNAPSHOTS_H

#include "base/vector.h"
#include "storage/store.h"
#include "storage/types/lookup_record.h"

#define RECENT_LOOKUPS_MAX 256 /* of each tenant */

struct tenant_snapshot {
    struct tenant_info info;
    struct usage usage;
};

struct layout_snapshot {
    struct layout *layout;
    uint64_t *sizes; /* for each slot; NULL after a lack of memory */
    struct usage group_usage[LAYOUT_GROUPS_MAX];
    struct lookup_totals totals;
};

/* A diagnosis, with what it takes to put it into words. */
struct diagnosis_snapshot {
    struct diagnosis found;
    struct layout *layout;
    struct layout *other;   /* NULL if no other layout is involved, or if it has been evicted */
    uint32_t shards_needed; /* by the group of the first missing object */
};

struct lookup_snapshot {
    struct diagnosis_snapshot diagnosis;
    struct lookup_source source;
};

/* All zeros is an empty one. */
struct store_snapshot {
    VECTOR(struct tenant_snapshot) tenants;
    VECTOR(struct layout_snapshot) layouts;
    VECTOR(struct lookup_snapshot) lookups;
};

struct tenant_snapshot snapshot_tenant(const struct tenant *tenant);
/* Adds all tenants, unless `only` names one. */
void snapshot_tenants(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *only);
/* Adds a page of the tenant's layouts. The cursor is 0 at the start and at the end. */
void snapshot_layouts(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant, uint64_t *cursor);
/* Adds the tenant's recent lookups, the newest first. */
void snapshot_lookups(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant);
/* Adds a page of the tenant's lookups for this request, the newest first. The cursor is as above.
 */
void snapshot_request(struct store_snapshot *snapshot, const struct store *store,
                      const struct tenant *tenant, struct slice request_id, uint64_t *cursor);
void snapshot_free(struct store_snapshot *snapshot);

/* The caller frees its two layouts. */
struct diagnosis_snapshot snapshot_diagnosis(const struct store *store,
                                             const struct keyspace *keyspace,
                                             const struct diagnosis *diagnosis);

struct lookup_asker {
    const char *client;
    const char *client_name;
    struct slice request_id; /* may be empty */
};

/* Adds a lookup to its tenant's logs, if there is memory for them. */
void snapshot_note_lookup(struct store *store, const struct keyspace *keyspace,
                          const struct cairn_chain *chain, const struct diagnosis *diagnosis,
                          const struct lookup_asker *asker);

#endif
