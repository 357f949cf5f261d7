/* Makes room for a new layout. The clients of a dropped layout open it again by themselves. */
#include "storage/ops/keyspace_limits.h"

#define LAYOUT_DISK_SHARE 4 /* their records take at most one part in this many */

struct newcomer {
    const struct disk_tier *disk;
    const struct tenant *tenant;
    uint64_t charge_bytes;
    bool is_writer;
};

bool keyspace_is_awaited(const struct disk_tier *disk, const struct keyspace *keyspace)
{
    const struct flush_waiter *waiter;
    TAILQ_FOREACH (waiter, &disk->waiters.list, link) {
        if (waiter->keyspace == keyspace)
            return true;
    }
    return keyspace->await_count > 0 || keyspace_has_jobs(keyspace);
}

static bool is_empty(const struct keyspace *keyspace)
{
    return keyspace->tree.node_count == 0;
}

static bool may_drop(const struct newcomer *newcomer, const struct keyspace *keyspace)
{
    const struct disk_tier *disk = newcomer->disk;
    if (keyspace->has_writer != newcomer->is_writer || keyspace->claim_count > 0 ||
        keyspace_is_awaited(disk, keyspace))
        return false;
    if (!newcomer->is_writer)
        return true;
    /* As in RAM, a plain put stays until it is written, unless the disk fails. */
    return is_empty(keyspace) ||
           (keyspace->info.tenant == newcomer->tenant && !keyspace_has_pins(keyspace) &&
            (keyspace->required_objects == 0 || disk->commits.failing));
}

/* NULL as `owner` takes any tenant's. */
static struct keyspace *choose_victim(const struct newcomer *newcomer, const struct tenant *owner)
{
    struct keyspace *victim = NULL;
    for (struct keyspace *keyspace = NULL;
         (keyspace = keyspaces_next(&newcomer->disk->index->keyspaces, keyspace));) {
        bool goes_sooner = !victim || (is_empty(keyspace) == is_empty(victim)
                                           ? keyspace->last_use < victim->last_use
                                           : is_empty(keyspace));
        if (goes_sooner && (!owner || keyspace->info.tenant == owner) &&
            may_drop(newcomer, keyspace))
            victim = keyspace;
    }
    return victim;
}

static bool fits_disk(const struct newcomer *newcomer, uint64_t freed_bytes)
{
    const struct disk_space *space = &newcomer->disk->space;
    return !newcomer->is_writer || !config_has_disk(newcomer->disk->index->config) ||
           space->layout_bytes - freed_bytes + newcomer->charge_bytes <=
               space->capacity_bytes / LAYOUT_DISK_SHARE;
}

static bool can_fit_disk(const struct newcomer *newcomer)
{
    uint64_t freed_bytes = 0;
    for (struct keyspace *keyspace = NULL;
         !fits_disk(newcomer, freed_bytes) &&
         (keyspace = keyspaces_next(&newcomer->disk->index->keyspaces, keyspace));)
        freed_bytes += may_drop(newcomer, keyspace) ? layout_charge_bytes(keyspace->layout) : 0;
    return fits_disk(newcomer, freed_bytes);
}

enum cairn_status keyspace_limits_admit(const struct purger *purger, const struct tenant *tenant,
                                        const struct layout *layout, bool is_writer,
                                        struct error *error)
{
    const struct disk_tier *disk = purger->jobs->disk;
    struct newcomer newcomer = {.disk = disk,
                                .tenant = tenant,
                                .charge_bytes = layout_charge_bytes(layout),
                                .is_writer = is_writer};
    const char *cause = is_writer ? "the tenant has none that is idle and without pins; unpin or "
                                    "purge one"
                                  : "all are in use";
    if (!can_fit_disk(&newcomer))
        return FAIL(error, CAIRN_LIMIT,
                    "the layouts fill their share of the server's --disk, and %s", cause);
    uint64_t in_tenant = is_writer ? tenant->writer_keyspace_count
                                   : tenant->info.layouts - tenant->writer_keyspace_count;
    uint64_t in_store = is_writer
                            ? disk->index->keyspaces.writer_count
                            : disk->index->keyspaces.count - disk->index->keyspaces.writer_count;
    bool tenant_is_full = tenant->number != 0 && in_tenant >= TENANT_KEYSPACES_MAX;
    if (tenant_is_full || in_store >= KEYSPACES_MAX) {
        struct keyspace *victim = choose_victim(&newcomer, tenant_is_full ? tenant : NULL);
        if (!victim)
            return FAIL(error, CAIRN_LIMIT, "the %s has its limit of %d layouts%s, and %s",
                        tenant_is_full ? "tenant" : "server",
                        tenant_is_full ? TENANT_KEYSPACES_MAX : KEYSPACES_MAX,
                        is_writer ? "" : " that only readers have opened", cause);
        if (!purge_evict_keyspace(purger, victim))
            return FAIL_NO_MEMORY(error);
    }
    while (!fits_disk(&newcomer, 0)) {
        if (!purge_evict_keyspace(purger, choose_victim(&newcomer, NULL)))
            return FAIL_NO_MEMORY(error);
    }
    return CAIRN_OK;
}
