/* What callers see of tenants and keyspaces, and their limits. Store thread only. */
#ifndef CAIRN_STORAGE_TYPES_TENANCY_H
#define CAIRN_STORAGE_TYPES_TENANCY_H

#include "storage/types/named_pins.h"

#define KEYSPACES_MAX 4096
#define TENANTS_MAX 16384         /* beyond it, only those of the auth file are added */
#define TENANT_KEYSPACES_MAX 1024 /* for a tenant with a name */
#define TENANT_JOBS_MAX 1024      /* purges, pins and unpins under way */
#define TENANT_NAME_BYTES_MAX 255
#define DEFAULT_TENANT "default" /* how people name the tenant "" */
#define NO_QUOTA UINT64_MAX

struct tenant;
struct keyspace; /* one tenant's one layout */

/* Bytes are in whole pages. */
struct usage {
    uint64_t objects;
    uint64_t ram_bytes;
    uint64_t disk_bytes;
    uint64_t pinned_bytes;
    /* Of a group or a layout: its objects' sizes before and after packing, whatever their tiers. */
    uint64_t plain_bytes;
    uint64_t stored_bytes;
};

static inline struct usage usage_sum(const struct usage *parts, size_t count)
{
    struct usage usage = {0};
    for (const struct usage *part = parts; part < parts + count; part++) {
        usage.objects += part->objects;
        usage.ram_bytes += part->ram_bytes;
        usage.disk_bytes += part->disk_bytes;
        usage.pinned_bytes += part->pinned_bytes;
        usage.plain_bytes += part->plain_bytes;
        usage.stored_bytes += part->stored_bytes;
    }
    return usage;
}

/* How much of their plain size the objects take. */
static inline unsigned usage_stored_percent(const struct usage *usage)
{
    return usage->plain_bytes ? (unsigned)(usage->stored_bytes * 100 / usage->plain_bytes) : 100;
}

struct tenant_info {
    const char *name;
    uint64_t quota_bytes;
    uint32_t max_age_s; /* its own, which its layouts' records keep; 0: none */
    uint64_t bytes;     /* of its objects in either tier, in whole pages */
    uint64_t objects;
    uint64_t layouts;
    uint64_t named_pins;
    uint64_t named_pin_bytes; /* in whole pages */
    bool has_pin_quota;       /* otherwise the server's default applies */
    struct pin_quota pin_quota;
};

struct keyspace_info {
    uint64_t id; /* rises with each new keyspace */
    struct tenant *tenant;
    const struct layout *layout;
    const uint64_t *sizes; /* for each slot */
    uint64_t objects;
};

const struct tenant_info *tenant_info(const struct tenant *tenant);
/* Whether reports show it: store_unlisted_tenant(). */
bool tenant_is_listed(const struct tenant *tenant);
const struct keyspace_info *keyspace_info(const struct keyspace *keyspace);
/* Whether a writer may have declared sizes that went when the layout was evicted, or only readers
 * have opened it, so that it has yet to find room among the writers' layouts. */
bool keyspace_needs_writers_open(const struct keyspace *keyspace);

#endif
