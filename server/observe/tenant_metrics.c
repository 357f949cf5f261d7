/* The tables of metrics by tenant and by layout. A new one is a row here; then
 * tests/support/server_reference.py writes it into docs/server.md. */
#include "server/observe/tenant_metrics.h"

#include <inttypes.h>
#include <stdio.h>

/* Clients choose how many layouts there are, so only the largest get series. */
#define SHOWN_TENANTS_MAX 1024
#define SHOWN_LAYOUTS_MAX 256

/* The rows of one name stand together, and only the first has the help. Each field is a uint64_t,
 * and has no series while it is UINT64_MAX. */
struct labelled_metric {
    const char *name;
    size_t offset;
    const char *help;
    const char *label; /* beyond those of the tenant or layout */
};

#define TENANT(field) offsetof(struct tenant_row, field)
#define LAYOUT(field) offsetof(struct layout_totals, field)
#define LOST(cause, name)                                                                          \
    "cairn_layout_lost_tokens_total", LAYOUT(lookups.lost_tokens[cause]),                          \
        .label = "cause=\"" name "\""

/* clang-format off */
static const struct labelled_metric TENANT_METRICS[] = {
    {"cairn_tenant_lookups_total", TENANT(lookups), "The tenant's lookups"},
    {"cairn_tenant_lookup_tokens_total", TENANT(lookup_tokens), "Tokens that its lookups asked for"},
    {"cairn_tenant_hit_tokens_total", TENANT(hit_tokens), "Tokens of the hits that they found"},
    {"cairn_tenant_gets_total", TENANT(gets), "Objects that its gets found"},
    {"cairn_tenant_get_bytes_total", TENANT(get_bytes), "Bytes that its gets found"},
    {"cairn_tenant_get_misses_total", TENANT(get_misses), "Objects that its gets did not find"},
    {"cairn_tenant_puts_total", TENANT(puts), "Objects that it has stored"},
    {"cairn_tenant_put_bytes_total", TENANT(put_bytes), "Bytes that it has stored"},
    {"cairn_tenant_clients", TENANT(clients), "Its local processes and other hosts that are connected"},
    {"cairn_tenant_objects", TENANT(stored.usage.objects), "Its objects in either tier"},
    {"cairn_tenant_used_bytes", TENANT(stored.usage.ram_bytes), "Its bytes in each tier", "tier=\"ram\""},
    {"cairn_tenant_used_bytes", TENANT(stored.usage.disk_bytes), .label = "tier=\"disk\""},
    {"cairn_tenant_stored_bytes", TENANT(stored.info.bytes), "Its bytes in either tier, which is what its quota counts"},
    {"cairn_tenant_quota_bytes", TENANT(stored.info.quota_bytes), "Its quota, if it has one"},
    {"cairn_tenant_pinned_bytes", TENANT(stored.usage.pinned_bytes), "Its bytes that have any pin"},
    {"cairn_tenant_named_pins", TENANT(stored.info.named_pins), "Its named pins"},
    {"cairn_tenant_named_pin_bytes", TENANT(stored.info.named_pin_bytes), "Its bytes that have a named pin"},
    {0},
};

static const struct labelled_metric LAYOUT_METRICS[] = {
    {"cairn_layout_lookups_total", LAYOUT(lookups.lookups), "The layout's lookups"},
    {"cairn_layout_lookup_tokens_total", LAYOUT(lookups.lookup_tokens), "Tokens that its lookups asked for"},
    {"cairn_layout_hit_tokens_total", LAYOUT(lookups.hit_tokens), "Tokens of the hits that they found"},
    {LOST(MISS_NEVER_STORED, "never_stored"), .help = "Tokens that they missed, by cause"},
    {LOST(MISS_EVICTED, "evicted")},
    {LOST(MISS_DELETED, "deleted")},
    {LOST(MISS_MISSING_SHARD, "missing_shard")},
    {LOST(MISS_NO_SNAPSHOT, "no_snapshot")},
    {LOST(MISS_OTHER_LAYOUT, "other_layout")},
    {LOST(MISS_OTHER_CHAIN_ROOT, "other_chain_root")},
    {"cairn_layout_objects", LAYOUT(usage.objects), "Its objects in either tier"},
    {"cairn_layout_used_bytes", LAYOUT(usage.ram_bytes), "Its bytes in each tier", "tier=\"ram\""},
    {"cairn_layout_used_bytes", LAYOUT(usage.disk_bytes), .label = "tier=\"disk\""},
    {"cairn_layout_pinned_bytes", LAYOUT(usage.pinned_bytes), "Its bytes that have any pin"},
    {0},
};
/* clang-format on */

void tenant_metrics_gather(const struct store_context *context, struct tenant_figures *figures)
{
    for (const struct tenant *tenant = NULL;
         (tenant = store_next_tenant(context->store, tenant));) {
        if (!tenant_is_listed(tenant))
            continue;
        struct tenant_row row = {.stored = snapshot_tenant(tenant)};
        snprintf(row.name, sizeof row.name, "%s", row.stored.info.name);
        const struct tenant_activity *activity = activity_find(&context->activity, tenant);
        if (activity) {
            row.clients = activity->client_count;
#define X(name) row.name = activity->name;
            TENANT_COUNTERS(X)
#undef X
        }
        VECTOR_PUSH(&figures->tenants, row);
    }
    struct layout_totals totals;
    for (const struct keyspace *keyspace = NULL;
         (keyspace = store_next_keyspace(context->store, keyspace));) {
        if (layout_totals_copy(keyspace, &totals) && !VECTOR_PUSH(&figures->layouts, totals))
            layout_free(totals.layout);
    }
}

void tenant_figures_free(struct tenant_figures *figures)
{
    VECTOR_FOREACH (totals, &figures->layouts)
        layout_free(totals->layout);
    VECTOR_FREE(&figures->layouts);
    VECTOR_FREE(&figures->tenants);
}

static int larger_first(uint64_t left, uint64_t right)
{
    return (left < right) - (left > right);
}

/* Ties are broken alike at each scrape, so that series do not come and go. */
static int compare_tenants(const void *left, const void *right)
{
    const struct tenant_row *a = left;
    const struct tenant_row *b = right;
    int order = larger_first(a->stored.info.bytes, b->stored.info.bytes);
    return order != 0 ? order : strcmp(a->name, b->name);
}

static int compare_layouts(const void *left, const void *right)
{
    const struct layout_totals *a = left;
    const struct layout_totals *b = right;
    return a->bytes != b->bytes ? larger_first(a->bytes, b->bytes) : larger_first(b->id, a->id);
}

static void label_tenant(struct metrics_page *page, const void *row)
{
    const char *name = ((const struct tenant_row *)row)->name;
    page_write_label(page, "tenant", *name ? name : DEFAULT_TENANT);
}

static void label_layout(struct metrics_page *page, const void *row)
{
    const struct layout_totals *totals = row;
    page_write_label(page, "tenant", *totals->tenant ? totals->tenant : DEFAULT_TENANT);
    page_print(page, ",");
    page_write_label(page, "layout", totals->layout->name);
    page_print(page, ",fingerprint=\"%s\"", totals->layout->fingerprint_hex);
}

struct labelled_rows {
    char *items;
    size_t count;
    size_t item_bytes;
    size_t shown_max;
    int (*compare)(const void *left, const void *right);
    void (*label)(struct metrics_page *page, const void *row);
};

/* Returns how many rows it has left out. */
static size_t write_rows(struct metrics_page *page, const struct labelled_metric *metrics,
                         struct labelled_rows rows)
{
    size_t shown = MIN(rows.count, rows.shown_max);
    if (shown > 0)
        qsort(rows.items, rows.count, rows.item_bytes, rows.compare);
    for (const struct labelled_metric *metric = metrics; metric->name; metric++) {
        if (metric->help)
            page_write_heading(page, metric->name, metric->help);
        for (size_t i = 0; i < shown; i++) {
            const char *row = rows.items + i * rows.item_bytes;
            uint64_t count;
            memcpy(&count, row + metric->offset, sizeof count);
            if (count == UINT64_MAX)
                continue;
            page_print(page, "%s{", metric->name);
            rows.label(page, row);
            page_print(page, "%s%s} %" PRIu64 "\n", metric->label ? "," : "",
                       metric->label ? metric->label : "", count);
        }
    }
    return rows.count - shown;
}

#define ROWS_OF(vector)                                                                            \
    .items = (char *)(vector).items, .count = (vector).count, .item_bytes = sizeof *(vector).items

void tenant_metrics_write(struct metrics_page *page, struct tenant_figures *figures)
{
    page->failed |= figures->tenants.failed || figures->layouts.failed;
    size_t tenants =
        write_rows(page, TENANT_METRICS,
                   (struct labelled_rows){ROWS_OF(figures->tenants), .shown_max = SHOWN_TENANTS_MAX,
                                          .compare = compare_tenants, .label = label_tenant});
    size_t layouts =
        write_rows(page, LAYOUT_METRICS,
                   (struct labelled_rows){ROWS_OF(figures->layouts), .shown_max = SHOWN_LAYOUTS_MAX,
                                          .compare = compare_layouts, .label = label_layout});
    page_write_heading(page, "cairn_omitted_from_metrics",
                       "Tenants and layouts that have no series, because there are too many");
    page_print(page,
               "cairn_omitted_from_metrics{kind=\"tenant\"} %zu\n"
               "cairn_omitted_from_metrics{kind=\"layout\"} %zu\n",
               tenants, layouts);
}
