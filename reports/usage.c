/* Describes layouts and tenants, and what they take. */
#include "keys/sizes.h"
#include "reports/reports.h"

#include <stdio.h>

static json_t *with_usage(json_t *object, const struct usage *usage)
{
    object = with_count(object, "objects", usage->objects);
    object = with_count(object, "ram_bytes", usage->ram_bytes);
    object = with_count(object, "disk_bytes", usage->disk_bytes);
    return with_count(object, "pinned_bytes", usage->pinned_bytes);
}

static json_t *with_layout_usage(json_t *object, const struct usage *usage)
{
    object = with_count(with_usage(object, usage), "plain_bytes", usage->plain_bytes);
    return with_count(object, "stored_bytes", usage->stored_bytes);
}

/* For each group its shards' sizes, with null where none is known. */
static json_t *describe_sizes(const struct layout_snapshot *keyspace)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        const struct group *group = &keyspace->layout->groups[i];
        json_t *shards = json_array();
        for (uint32_t shard = 0; shard < group->shards; shard++) {
            uint64_t bytes = keyspace->sizes[group->first_slot + shard];
            shards = with_item(shards, bytes == SIZE_UNDECLARED ? json_null()
                                                                : json_integer((json_int_t)bytes));
        }
        groups = with_item(groups, shards);
    }
    return groups;
}

static json_t *describe_groups(const struct layout_snapshot *keyspace)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < keyspace->layout->group_count; i++) {
        json_t *group = with_count(json_object(), "group", i);
        group = with_text(group, "kind", group_kind_name(keyspace->layout->groups[i].kind));
        groups = with_item(groups, with_layout_usage(group, &keyspace->group_usage[i]));
    }
    return groups;
}

static json_t *describe_layout(const struct layout_snapshot *keyspace)
{
    const struct layout *layout = keyspace->layout;
    struct usage usage = usage_sum(keyspace->group_usage, layout->group_count);
    json_t *entry = with_layout_usage(
        json_pack("{ss ss}", "name", layout->name, "fingerprint", layout->fingerprint_hex), &usage);
    entry = with_field(entry, "groups", describe_groups(keyspace));
    entry = with_count(entry, "lookups", keyspace->totals.lookups);
    entry = with_count(entry, "lookup_tokens", keyspace->totals.lookup_tokens);
    entry = with_count(entry, "hit_tokens", keyspace->totals.hit_tokens);
    entry = with_field(entry, "lost_tokens", report_losses(keyspace->totals.lost_tokens));
    entry = with_field(entry, "sizes", keyspace->sizes ? describe_sizes(keyspace) : NULL);
    return with_field(entry, "layout", json_loads(layout->json, 0, NULL));
}

json_t *report_layouts(const struct store_snapshot *snapshot)
{
    json_t *list = snapshot->layouts.failed ? NULL : json_array();
    VECTOR_FOREACH (keyspace, &snapshot->layouts)
        list = with_item(list, describe_layout(keyspace));
    return list;
}

json_t *report_tenant(const struct tenant_snapshot *tenant)
{
    const struct tenant_info *info = &tenant->info;
    char name[TENANT_NAME_BYTES_MAX + 1];
    snprintf(name, sizeof name, "%s", *info->name ? info->name : DEFAULT_TENANT);
    text_make_printable(name);
    json_t *described = with_text(json_object(), "name", name);
    described = with_usage(with_count(described, "layouts", info->layouts), &tenant->usage);
    described = with_count(described, "named_pins", info->named_pins);
    described = with_count(described, "named_pin_bytes", info->named_pin_bytes);
    described = with_count(described, "bytes", info->bytes);
    described = with_field(described, "max_age_s",
                           info->max_age_s ? json_integer(info->max_age_s) : json_null());
    return info->quota_bytes == NO_QUOTA ? with_field(described, "quota_bytes", json_null())
                                         : with_count(described, "quota_bytes", info->quota_bytes);
}

json_t *report_tenants(const struct store_snapshot *snapshot)
{
    json_t *list = snapshot->tenants.failed ? NULL : json_array();
    VECTOR_FOREACH (tenant, &snapshot->tenants)
        list = with_item(list, report_tenant(tenant));
    return list;
}
