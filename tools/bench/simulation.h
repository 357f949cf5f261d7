/* A trace played against the real index and policy in this process, without payloads. */
#ifndef CAIRN_TOOLS_BENCH_SIMULATION_H
#define CAIRN_TOOLS_BENCH_SIMULATION_H

#include "storage/store.h"
#include "tools/bench/engine.h"
#include "tools/bench/simulated_disk.h"

#define SIMULATED_BYTES_MIN (64 * KIB)
#define SIMULATED_BYTES_MAX (UINT64_C(1) << 50)

struct simulation {
    struct engine *engine;
    bool uses_exists; /* the engine applies the hit rule itself, and never looks up */
    enum eviction eviction;
    uint64_t ram_bytes;
    /* With a disk tier, the requests come at the trace's own times. */
    uint64_t disk_bytes;          /* 0: none */
    uint64_t write_bytes_per_day; /* 0: no budget */
    bool has_plain_puts;          /* and not those of an engine, with wait=False */
};

struct simulation_outcome {
    uint64_t prompt_tokens;
    uint64_t served_tokens;
    uint64_t ram_bytes; /* in use at the end */
    uint64_t written_bytes_per_day;
};

/* Each shard is a rank that loads and stores by itself, one after the other. */
enum cairn_status simulate(const struct simulation *simulation, struct simulation_outcome *outcome);

/* The steps of that, on one store. */
struct simulated_store {
    const struct simulation *simulation;
    struct error *error;
    struct simulated_disk *disk;
    struct store *store;
    struct keyspace *keyspace;
    struct batch batch;
    double packed_shares[LAYOUT_GROUPS_MAX]; /* of each group's plain size */
    uint8_t statuses[BATCH_OBJECTS_MAX];
};

/* simulated_store_close() follows in any case. */
enum cairn_status simulated_store_open(struct simulated_store *server,
                                       const struct simulation *simulation);
void simulated_store_close(struct simulated_store *server);
/* Looks up the engine's request, and gets its hit. */
enum cairn_status simulated_store_restore(struct simulated_store *server, struct hit *hit);
/* Gets or puts what is planned for the engine's request, and empties the plan. */
enum cairn_status simulated_store_move_planned(struct simulated_store *server, bool write);

#endif
