/* The metrics of each tenant and layout. They have names in their labels, so only a scrape with the
 * token of --metrics-token-file gets them. */
#ifndef CAIRN_SERVER_OBSERVE_TENANT_METRICS_H
#define CAIRN_SERVER_OBSERVE_TENANT_METRICS_H

#include "server/observe/metrics_page.h"
#include "server/store/command.h"
#include "storage/diagnostics/layout_totals.h"
#include "storage/diagnostics/snapshots.h"

struct tenant_row {
    char name[TENANT_NAME_BYTES_MAX + 1]; /* a copy, since the store may end during a scrape */
    struct tenant_snapshot stored;
    uint64_t clients;
#define X(name) uint64_t name;
    TENANT_COUNTERS(X)
#undef X
};

/* What the store thread knows, copied for another thread. All zeros is an empty one. */
struct tenant_figures {
    VECTOR(struct tenant_row) tenants;
    VECTOR(struct layout_totals) layouts;
};

/* On the store thread. */
void tenant_metrics_gather(const struct store_context *context, struct tenant_figures *figures);
/* On any thread. It sorts the figures. */
void tenant_metrics_write(struct metrics_page *page, struct tenant_figures *figures);
void tenant_figures_free(struct tenant_figures *figures);

#endif
