/* Describes layouts and tenants, and what they take. */
#include "storage/insight/reports.h"

#include "keys/sizes.h"
#include "storage/insight/verdict.h"
#include "storage/tenants.h"

#include <stdio.h>

#define PAGE_LAYOUTS 16

static json_t *with_usage(json_t *object, const struct usage *usage)
{
    object = with_count(object, "objects", usage->objects);
    object = with_count(object, "ram_bytes", usage->ram_bytes);
    object = with_count(object, "disk_bytes", usage->disk_bytes);
    return with_count(object, "pinned_bytes", usage->pinned_bytes);
}

static void usage_add(struct usage *sum, const struct usage *part)
{
    sum->objects += part->objects;
    sum->ram_bytes += part->ram_bytes;
    sum->disk_bytes += part->disk_bytes;
    sum->pinned_bytes += part->pinned_bytes;
}

static void add_space(struct usage *sum, const struct space *space)
{
    for (uint32_t i = 0; i < space->layout->group_count; i++)
        usage_add(sum, &space->group_usage[i]);
}

/* For each group its shards' sizes, with null where none is known. */
static json_t *describe_sizes(const struct space *space)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < space->layout->group_count; i++) {
        const struct group *group = &space->layout->groups[i];
        json_t *shards = json_array();
        for (uint32_t shard = 0; shard < group->shards; shard++) {
            uint64_t bytes = space->sizes[group->first_slot + shard];
            shards = with_item(shards, bytes == SIZE_UNDECLARED ? json_null()
                                                                : json_integer((json_int_t)bytes));
        }
        groups = with_item(groups, shards);
    }
    return groups;
}

static json_t *describe_groups(const struct space *space)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < space->layout->group_count; i++) {
        json_t *group = with_count(json_object(), "group", i);
        group = with_text(group, "kind", group_kind_name(space->layout->groups[i].kind));
        groups = with_item(groups, with_usage(group, &space->group_usage[i]));
    }
    return groups;
}

static json_t *describe_space(const struct space *space)
{
    const struct layout *layout = space->layout;
    struct usage usage = {0};
    add_space(&usage, space);
    json_t *entry = with_usage(
        json_pack("{ss ss}", "name", layout->name, "fingerprint", layout->fingerprint_hex), &usage);
    entry = with_field(entry, "groups", describe_groups(space));
    entry = with_count(entry, "lookups", space->totals.lookups);
    entry = with_count(entry, "lookup_tokens", space->totals.lookup_tokens);
    entry = with_count(entry, "hit_tokens", space->totals.hit_tokens);
    entry = with_field(entry, "lost_tokens", describe_losses(space->totals.lost_tokens));
    entry = with_field(entry, "sizes", describe_sizes(space));
    return with_field(entry, "layout", json_loads(layout->json, 0, NULL));
}

json_t *report_layouts(const struct store *store, const struct tenant *tenant, uint64_t *cursor)
{
    const struct space *space = store_next_space(store, NULL);
    while (space && space->facts.id < *cursor)
        space = store_next_space(store, space);
    json_t *page = json_array();
    for (; space && json_array_size(page) < PAGE_LAYOUTS; space = store_next_space(store, space)) {
        if (space->facts.tenant == tenant)
            page = with_item(page, describe_space(space));
    }
    *cursor = space ? space->facts.id : 0;
    return page;
}

json_t *report_tenant(const struct tenant *tenant)
{
    const struct tenant_facts *facts = &tenant->facts;
    char name[TENANT_NAME_BYTES_MAX + 1];
    snprintf(name, sizeof name, "%s", *facts->name ? facts->name : DEFAULT_TENANT);
    text_make_printable(name);
    struct usage usage = {0};
    const struct space *space;
    LIST_FOREACH (space, &tenant->spaces, in_tenant)
        add_space(&usage, space);
    json_t *described = with_text(json_object(), "name", name);
    described = with_usage(with_count(described, "layouts", facts->layouts), &usage);
    described = with_count(described, "bytes", facts->bytes);
    return facts->quota_bytes == NO_QUOTA
               ? with_field(described, "quota_bytes", json_null())
               : with_count(described, "quota_bytes", facts->quota_bytes);
}

json_t *report_tenants(const struct store *store, const struct tenant *only)
{
    json_t *list = json_array();
    for (const struct tenant *tenant = only ? only : store->tenants; tenant;
         tenant = only ? NULL : store_next_tenant(store, tenant))
        list = with_item(list, report_tenant(tenant));
    return list;
}
