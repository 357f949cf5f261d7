/* The table of metrics. A new one is a row here; then tests/support/server_reference.py writes it
 * into docs/server.md. */
#include "server/observe/metrics.h"

#include "base/clock.h"
#include "server/cluster/peers.h"
#include "server/log.h"

#include <inttypes.h>

#define AT(field) offsetof(struct figures, field)

/* A name that ends in _total is a counter's, and any other a gauge's. The rows of one name stand
 * together, and only the first has the help. Each field is a uint64_t. */
static const struct metric {
    const char *name; /* with its labels */
    size_t offset;
    const char *help;
} METRICS[] = {
    /* clang-format off */
    {"cairn_lookups_total", AT(store.lookups), "Lookups answered; calls of exists are not counted"},
    {"cairn_lookup_tokens_total", AT(store.lookup_tokens), "Tokens that lookups asked for"},
    {"cairn_hit_tokens_total", AT(store.hit_tokens), "Tokens of the hits that lookups found"},
    {"cairn_lost_tokens_total{cause=\"never_stored\"}", AT(store.lost_tokens[MISS_NEVER_STORED]),
     "Tokens that lookups missed, by cause"},
    {"cairn_lost_tokens_total{cause=\"evicted\"}", AT(store.lost_tokens[MISS_EVICTED])},
    {"cairn_lost_tokens_total{cause=\"deleted\"}", AT(store.lost_tokens[MISS_DELETED])},
    {"cairn_lost_tokens_total{cause=\"missing_shard\"}", AT(store.lost_tokens[MISS_MISSING_SHARD])},
    {"cairn_lost_tokens_total{cause=\"no_snapshot\"}", AT(store.lost_tokens[MISS_NO_SNAPSHOT])},
    {"cairn_lost_tokens_total{cause=\"other_layout\"}", AT(store.lost_tokens[MISS_OTHER_LAYOUT])},
    {"cairn_lost_tokens_total{cause=\"other_chain_root\"}",
     AT(store.lost_tokens[MISS_OTHER_CHAIN_ROOT])},
    {"cairn_gets_total", AT(store.gets), "Objects that gets found"},
    {"cairn_get_bytes_total", AT(store.get_bytes), "Bytes that gets found"},
    {"cairn_get_misses_total", AT(store.get_misses), "Objects that a get did not find"},
    {"cairn_puts_total", AT(store.puts), "Objects stored"},
    {"cairn_put_bytes_total", AT(store.put_bytes), "Bytes stored"},
    {"cairn_puts_skipped_total{cause=\"present\"}", AT(store.puts_present),
     "Objects not stored: they were there already, found no room in time, were voided by a delete, or they or their prompt can never fit"},
    {"cairn_puts_skipped_total{cause=\"full\"}", AT(store.puts_full)},
    {"cairn_puts_skipped_total{cause=\"voided\"}", AT(store.puts_voided)},
    {"cairn_puts_skipped_total{cause=\"too_large\"}", AT(store.puts_too_large)},
    {"cairn_deletes_total", AT(store.deletes), "Objects deleted or purged"},
    {"cairn_expired_objects_total", AT(store.expired_objects), "Objects removed for their maximum age"},

    {"cairn_layouts", AT(store.layouts), "Layouts in the store, counted once for each tenant that has them"},
    {"cairn_objects", AT(store.objects), "Objects in either tier"},
    {"cairn_boundaries", AT(store.nodes), "Boundaries in the prefix tree"},
    {"cairn_index_entries", AT(store.index_entries),
     "Entries of the index, each of at most 200 bytes, that objects and boundaries take"},
    {"cairn_index_entries_limit", AT(store.index_limit_entries), "The index's budget: --max-entries, or its default"},
    {"cairn_index_evictions_total", AT(store.index_evictions),
     "The part of the evictions from RAM and the disk that kept the index within its budget"},
    {"cairn_used_bytes{tier=\"ram\"}", AT(store.ram_bytes), "Bytes in use"},
    {"cairn_used_bytes{tier=\"disk\"}", AT(store.disk_bytes)},
    {"cairn_limit_bytes{tier=\"ram\"}", AT(store.ram_limit_bytes),
     "The tier's size; 0 for the disk of a server without one"},
    {"cairn_limit_bytes{tier=\"disk\"}", AT(store.disk_limit_bytes)},
    {"cairn_evictions_total{limit=\"ram\"}", AT(store.ram_evictions),
     "Objects evicted to stay within a limit"},
    {"cairn_evictions_total{limit=\"disk\"}", AT(store.disk_evictions)},
    {"cairn_evictions_total{limit=\"quota\"}", AT(store.quota_evictions)},
    {"cairn_pinned_bytes", AT(store.pinned_bytes), "Bytes that have any pin"},
    {"cairn_named_pins", AT(store.named_pins), "Pins with a name"},
    {"cairn_named_pins_expired_total", AT(store.named_pins_expired), "Named pins that were not released in time"},
    {"cairn_ram_huge_bytes", AT(ram_huge_bytes), "Bytes of the RAM tier that lie in huge pages"},
    {"cairn_quarantined_bytes", AT(quarantine_bytes),
     "RAM that cannot be reused yet, because a disconnected client may still write to it"},
    {"cairn_stalled_bytes", AT(stalled_bytes),
     "RAM that gets and puts have kept for longer than --stall-timeout"},
    {"cairn_stalled_clients", AT(stalled_clients), "The clients that keep it; the status and the log name them"},
    {"cairn_policy_bytes", AT(store.policy_bytes), "Memory that the eviction policy takes"},

    {"cairn_disk_failing", AT(disk_failing), "1 while the disk fails and nothing becomes durable"},
    {"cairn_draining", AT(draining), "1 while the server is draining or retired"},
    {"cairn_disk_usable_bytes", AT(store.disk_usable_bytes),
     "--disk, or less while the file systems have no room for that"},
    {"cairn_disk_errors_total", AT(store.disk_errors), "Reads and writes that failed"},
    {"cairn_disk_read_bytes_total", AT(store.disk_read_bytes), "Payload bytes read from the disk"},
    {"cairn_disk_written_bytes_total", AT(store.disk_written_bytes), "Payload bytes made durable"},
    {"cairn_wear_bytes_total", AT(store.wear_bytes), "Bytes written to the drives, with RocksDB's own writes"},
    {"cairn_wear_bytes_per_day", AT(store.wear_bytes_per_day), "Their rate, averaged over about a day"},
    {"cairn_wear_budget_bytes_per_day", AT(store.wear_budget_bytes_per_day), "The value of --disk-writes-per-day; 0 if it is unlimited"},
    {"cairn_withheld_objects", AT(store.withheld_objects), "Snapshots in RAM that are not worth writing"},
    {"cairn_unwritten_objects", AT(store.unwritten_objects), "Objects that wait for the disk"},
    {"cairn_dropped_unwritten_total", AT(store.dropped_unwritten),
     "Objects evicted before they reached the disk"},
    {"cairn_dropped_withheld_total", AT(store.dropped_withheld),
     "Those of them that were kept off the disk to save wear"},
    {"cairn_damaged_objects_total", AT(store.damaged_objects),
     "Objects found damaged or unreadable, by the recovery or a read"},
    {"cairn_recovered_objects", AT(store.recovered_objects), "Objects found at the start"},

    {"cairn_holds", AT(store.holds), "Holds that protect a lookup's hit from eviction"},
    {"cairn_holds_broken_total", AT(store.holds_broken), "Holds that were ended early to make room"},
    {"cairn_holds_expired_total", AT(store.holds_expired), "Holds that were never released"},
    {"cairn_transfers", AT(store.claims), "Gets and puts under way"},
    {"cairn_waiting_calls", AT(store.waiters), "Calls that wait for a hit or for objects"},
    {"cairn_clients", AT(clients), "Local processes and other hosts that are connected"},
    {"cairn_connections", AT(connections), "Connections of clients"},
    {"cairn_connections_limit", AT(connections_max),
     "The lower of --max-connections and what the limit on descriptors leaves"},
    {"cairn_connections_refused_total{cause=\"limit\"}", AT(refused_connections),
     "Connections refused at the limit, or for a wrong secret"},
    {"cairn_connections_refused_total{cause=\"secret\"}", AT(refused_proofs)},
    {"cairn_reload_failed", AT(reload_failed), "1 if the last reload found a bad file"},
    /* clang-format on */
};

void metrics_gather(const struct store_context *context, struct figures *figures)
{
    struct store_stats stats = store_stats(context->store);
    *figures = (struct figures){
        .store = stats,
        .latencies = context->activity.latencies,
        .disk_failing = stats.disk_failing,
        .draining = peers_own_state(context->peers) != MEMBER_SERVING,
        .ram_huge_bytes = context->info->pool.huge_bytes,
        .quarantine_bytes = context->counters->quarantine_bytes,
        .stalled_bytes = context->stalls.bytes,
        .stalled_clients = HASH_CNT(by_key, context->stalls.clients),
        .clients = HASH_CNT(by_key, context->activity.clients),
        .connections = context->counters->connections,
        .connections_max =
            MIN(context->info->options->connections_max, context->info->descriptors_max),
        .refused_connections = context->counters->refused_connections,
        .refused_proofs = context->counters->refused_proofs,
    };
}

static void write_count(struct metrics_page *page, const char *name, uint64_t count,
                        const char *help)
{
    if (help)
        page_write_heading(page, name, help);
    page_print(page, "%s %" PRIu64 "\n", name, count);
}

#define DURATION "cairn_request_duration_seconds"

static void write_latencies(struct metrics_page *page, const struct latencies *latencies)
{
    page_print(page,
               "# HELP " DURATION " From a request's arrival to its answer; for a get or put, to "
               "its last byte\n# TYPE " DURATION " histogram\n");
    for (size_t op = 0; op < TIMED_OPS; op++) {
        const struct histogram *histogram = &latencies->of[op];
        const char *name = TIMED_OP_NAMES[op];
        uint64_t count = 0;
        for (size_t i = 0; i < LATENCY_BOUNDS; i++) {
            count += histogram->counts[i];
            page_print(page, DURATION "_bucket{op=\"%s\",le=\"%g\"} %" PRIu64 "\n", name,
                       (double)LATENCY_BOUNDS_NS[i] / NS_PER_S, count);
        }
        count += histogram->counts[LATENCY_BOUNDS];
        page_print(page, DURATION "_bucket{op=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, count);
        page_print(page, DURATION "_sum{op=\"%s\"} %.9f\n", name,
                   (double)histogram->sum_ns / NS_PER_S);
        page_print(page, DURATION "_count{op=\"%s\"} %" PRIu64 "\n", name, count);
    }
}

static void write_drives(struct metrics_page *page, const struct store_stats *stats)
{
    const struct drive_stats *end = stats->drives + stats->drive_count;
    page_write_heading(page, "cairn_drive_unavailable",
                       "1 while the drive is absent or has failed");
    for (const struct drive_stats *drive = stats->drives; drive < end; drive++)
        page_print(page, "cairn_drive_unavailable{drive=\"%u\"} %d\n", drive->number,
                   drive->is_unavailable);
    page_write_heading(page, "cairn_drive_full",
                       "1 while the drive's file system is too full for its share of --disk");
    for (const struct drive_stats *drive = stats->drives; drive < end; drive++)
        page_print(page, "cairn_drive_full{drive=\"%u\"} %d\n", drive->number, drive->is_full);
}

static void write_process(struct metrics_page *page, bool is_ready, uint64_t started_at_s)
{
    write_count(page, "cairn_build_info{version=\"" CAIRN_VERSION "\"}", 1, "Always 1");
    write_count(page, "cairn_ready", is_ready, "1 while /readyz answers 200");
    write_count(page, "cairn_log_omitted_lines_total", log_omitted_lines(),
                "Lines that the log's rate limits left out");
    write_count(page, "process_start_time_seconds", started_at_s,
                "When the server started, in Unix time");
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    page_write_heading(page, "process_cpu_seconds_total", "CPU time of all threads");
    page_print(page, "process_cpu_seconds_total %.3f\n",
               (double)used.tv_sec + (double)used.tv_nsec / NS_PER_S);
}

void metrics_write(struct metrics_page *page, const struct figures *figures, bool is_ready,
                   uint64_t started_at_s)
{
    write_process(page, is_ready, started_at_s);
    if (!figures)
        return;
    write_latencies(page, &figures->latencies);
    for (const struct metric *metric = METRICS; metric < METRICS + COUNT_OF(METRICS); metric++) {
        uint64_t count;
        memcpy(&count, (const char *)figures + metric->offset, sizeof count);
        write_count(page, metric->name, count, metric->help);
    }
    write_drives(page, &figures->store);
}
