/* cairnctl usage */
#include "base/json.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"

#include <stdio.h>

static const char *selector;

static const struct cli_option OPTIONS[] = {
    SELECTOR_OPTION(selector), ALL_TENANTS_OPTION, STOPPED_OPTIONS, {0}};

/* clang-format off */
#define USAGE_COLUMNS \
    {"OBJECTS", "objects", 9}, {"RAM", "ram_bytes", 10}, {"DISK", "disk_bytes", 10}, \
    {"PINNED", "pinned_bytes", 10}
/* clang-format on */

static const struct column TENANT_COLUMNS[] = {
    USAGE_COLUMNS, {"QUOTA", "quota_bytes", 10}, {"TENANT", "name", 0}, {0}};
static const struct column LAYOUT_COLUMNS[] = {USAGE_COLUMNS, {"LAYOUT, GROUP", "label", 0}, {0}};
static const struct column PACKED_COLUMNS[] = {USAGE_COLUMNS,
                                               {"PLAIN", "plain_bytes", 10},
                                               {"STORED", "stored_bytes", 10},
                                               {"LAYOUT, GROUP", "label", 0},
                                               {0}};

static bool has_packed_objects(const json_t *layouts)
{
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *entry = json_array_get(layouts, i);
        if (field_count(entry, "stored_bytes") < field_count(entry, "plain_bytes"))
            return true;
    }
    return false;
}

static json_t *describe_layout(const json_t *entry)
{
    static const char *const FIELDS[] = {"name",        "fingerprint",  "objects",
                                         "ram_bytes",   "disk_bytes",   "pinned_bytes",
                                         "plain_bytes", "stored_bytes", "groups"};
    json_t *described = json_object();
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        json_t *value = json_object_get(entry, FIELDS[i]); /* an older server lacks some */
        described = with_field(described, FIELDS[i], value ? json_incref(value) : json_null());
    }
    return catalog_has_all_tenants ? with_text(described, "tenant", field_text(entry, "tenant"))
                                   : described;
}

static enum cairn_status print_layout(struct listing *listing, const json_t *entry)
{
    const char *tenant = field_text(entry, "tenant");
    json_t *label = json_sprintf("%s%s%s#%.8s", tenant, *tenant ? ": " : "",
                                 field_text(entry, "name"), field_text(entry, "fingerprint"));
    enum cairn_status status =
        listing_add(listing, with_field(describe_layout(entry), "label", label));
    const json_t *groups = json_object_get(entry, "groups");
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(groups); i++) {
        json_t *group = json_array_get(groups, i);
        label = json_sprintf("  %zu %s", i, field_text(group, "kind"));
        status = listing_add(listing, with_field(json_copy(group), "label", label));
    }
    return status;
}

static enum cairn_status print_tables(struct invocation *run, const json_t *tenants,
                                      const json_t *layouts)
{
    enum cairn_status status = CAIRN_OK;
    struct listing listing = {.run = run, .columns = TENANT_COLUMNS};
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(tenants); i++)
        status = listing_add(&listing, json_incref(json_array_get(tenants, i)));
    putchar('\n');
    listing = (struct listing){
        .run = run, .columns = has_packed_objects(layouts) ? PACKED_COLUMNS : LAYOUT_COLUMNS};
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(layouts); i++)
        status = print_layout(&listing, json_array_get(layouts, i));
    listing_end(&listing);
    return status;
}

static enum cairn_status print_json(struct invocation *run, json_t *tenants, const json_t *layouts)
{
    json_t *described = json_array();
    for (size_t i = 0; i < json_array_size(layouts); i++)
        described = with_item(described, describe_layout(json_array_get(layouts, i)));
    json_t *report = with_field(json_object(), "tenants", json_incref(tenants));
    return output_json(run, with_field(report, "layouts", described));
}

static enum cairn_status show_usage(struct invocation *run)
{
    json_auto_t *tenants = NULL, *layouts = NULL;
    enum cairn_status status = catalog_select(run, selector, &layouts);
    if (status == CAIRN_OK)
        status = store_reader_report(run, REPORT_TENANTS, &tenants);
    if (status == CAIRN_OK)
        status =
            run->json ? print_json(run, tenants, layouts) : print_tables(run, tenants, layouts);
    return status;
}

const struct command USAGE_COMMAND = {
    .name = "usage",
    .usage = "[--layout LAYOUT] [--all-tenants]",
    .summary = "Show the bytes of each tenant, layout and group, in each tier",
    .details = "An admin sees every tenant's total, and an operator also their layouts.\n"
               "Where objects are packed, PLAIN and STORED are their sizes before and after that.",
    .example = "cairnctl usage --dir /var/lib/cairn --tenant chat",
    .options = OPTIONS,
    .run = show_usage,
};
