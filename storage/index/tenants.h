/* Tenants: each has its own keyspaces, and may have a quota. Store thread only. */
#ifndef CAIRN_STORAGE_INDEX_TENANTS_H
#define CAIRN_STORAGE_INDEX_TENANTS_H

#include "base/bytes.h"
#include "base/hashmap.h"
#include "storage/index/policy.h"
#include "storage/index/recent_reads.h"
#include "storage/index/request_log.h"
#include "storage/index/tombstones.h"
#include "storage/ram/page_allocator.h"
#include "storage/types/tenancy.h"

#include <sys/queue.h>

#define LARGE_PROMPTS_MAX 8 /* twice as many as a store can hold */

TAILQ_HEAD(lru_list, lru_entry);

/* It lasts as long as the store. */
struct tenant {
    struct tenant_info info;
    uint32_t number;
    uint32_t enforced_max_age_s; /* that of `info`, once store_set_max_age() has confirmed it */
    uint64_t reserved_bytes;     /* for puts that are under way */
    uint64_t ram_bytes;
    uint64_t disk_bytes;
    uint64_t pinned_bytes;
    struct recent_reads recent_reads; /* its part of the index's */
    /* ops/prompt_limits.c: a ring of digests of the large prompts that were admitted as a whole. */
    uint64_t large_prompts[LARGE_PROMPTS_MAX];
    uint64_t large_prompt_count;
    struct eviction_search quota_search;
    struct eviction_search entries_search;
    struct lru_list lru_lists[TIER_COUNT]; /* eviction/lru.c: its objects, oldest first */
    struct lookup_record *recent;          /* a ring, made at the first */
    uint64_t recent_count;
    struct request_log requests;
    struct tombstones tombstones;
    uint64_t writer_keyspace_count;
    uint64_t job_count; /* ops/keyspace_jobs.h */
    bool has_dropped_keyspace;
    bool is_unlisted; /* only tenants_get_unlisted() has asked for it */
    LIST_HEAD(, keyspace) keyspaces;
    UT_hash_handle by_name;
    char name[];
};

/* `tenants` is the head of their table. Finds or creates the tenant; NULL without memory. */
struct tenant *tenants_get(struct tenant **tenants, struct slice name);
struct tenant *tenants_get_unlisted(struct tenant **tenants, struct slice name);
void tenants_clear(struct tenant **tenants);
/* Its recent lookups have hashes of prompts, and no tags by which a purge could choose among them.
 */
void tenant_forget_lookups(struct tenant *tenant);

/* What an object counts for against a quota. */
static inline uint64_t quota_charge_bytes(uint64_t object_bytes)
{
    return MAX(PAGE_BYTES, round_up(object_bytes, PAGE_BYTES));
}

/* What the tenant may still store. */
static inline uint64_t tenant_free_bytes(const struct tenant *tenant)
{
    uint64_t quota = tenant->info.quota_bytes;
    return quota - MIN(quota, tenant->info.bytes + tenant->reserved_bytes);
}

#endif
