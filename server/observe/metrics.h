/* The server's figures in Prometheus' text format. Without a token anyone who reaches --http can
 * read them, so they are totals, and name no tenant, client, layout, key or path. */
#ifndef CAIRN_SERVER_OBSERVE_METRICS_H
#define CAIRN_SERVER_OBSERVE_METRICS_H

#include "server/observe/tenant_metrics.h"

/* What the store thread knows, copied for another thread. */
struct figures {
    struct store_stats store;
    struct latencies latencies;
    uint64_t disk_failing;
    uint64_t draining;
    uint64_t ram_huge_bytes;
    uint64_t quarantine_bytes;
    uint64_t stalled_bytes;
    uint64_t stalled_clients;
    uint64_t clients;
    uint64_t connections;
    uint64_t connections_max;
    uint64_t refused_connections;
    uint64_t refused_proofs;
    uint64_t reload_failed;
};

/* On the store thread. */
void metrics_gather(const struct store_context *context, struct figures *figures);
/* On any thread. With NULL for the figures, it writes only what is known of the process. */
void metrics_write(struct metrics_page *page, const struct figures *figures, bool is_ready,
                   uint64_t started_at_s);

#endif
