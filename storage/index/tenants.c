/* Tenants: each has its own layouts, and may have a quota. */
#include "storage/index/tenants.h"

#include <stdlib.h>

static const char *text_of(struct slice name)
{
    return name.bytes > 0 ? (const char *)name.data : "";
}

static struct tenant *find(struct tenant *tenants, struct slice name)
{
    struct tenant *tenant;
    HASH_FIND(by_name, tenants, text_of(name), name.bytes, tenant);
    return tenant;
}

struct tenant *tenants_get(struct tenant **tenants, struct slice name)
{
    struct tenant *tenant = find(*tenants, name);
    if (tenant)
        tenant->is_unlisted = false;
    if (tenant || !(tenant = calloc(1, sizeof *tenant + name.bytes + 1)))
        return tenant;
    memcpy(tenant->name, text_of(name), name.bytes);
    tenant->info = (struct tenant_info){.name = tenant->name, .quota_bytes = NO_QUOTA};
    tenant->number = HASH_CNT(by_name, *tenants);
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        TAILQ_INIT(&tenant->lru_lists[tier]);
    HASH_ADD_KEYPTR(by_name, *tenants, tenant->name, name.bytes, tenant);
    if (HASH_WAS_ADDED(tenant->by_name))
        return tenant;
    free(tenant);
    return NULL;
}

struct tenant *tenants_get_unlisted(struct tenant **tenants, struct slice name)
{
    struct tenant *tenant = find(*tenants, name);
    if (!tenant && HASH_CNT(by_name, *tenants) < TENANTS_MAX &&
        (tenant = tenants_get(tenants, name)))
        tenant->is_unlisted = true;
    return tenant;
}

bool tenant_is_listed(const struct tenant *tenant)
{
    return !tenant->is_unlisted || tenant->info.layouts > 0;
}

const struct tenant_info *tenant_info(const struct tenant *tenant)
{
    return &tenant->info;
}

void tenant_forget_lookups(struct tenant *tenant)
{
    free(tenant->recent);
    tenant->recent = NULL;
    tenant->recent_count = 0;
    request_log_clear(&tenant->requests);
}

void tenants_clear(struct tenant **tenants)
{
    struct tenant *tenant = *tenants;
    HASH_CLEAR(by_name, *tenants);
    for (struct tenant *next; tenant; tenant = next) {
        next = tenant->by_name.next;
        tombstones_clear(&tenant->tombstones);
        tenant_forget_lookups(tenant);
        free(tenant);
    }
}
