/* One store on a fake clock, a fake executor and a fake disk, and short ways to use it. */
#ifndef CAIRN_TESTS_RIG_H
#define CAIRN_TESTS_RIG_H

#include "base/clock.h"
#include "storage/store.h"
#include "tests/unit/fake_disk.h"
#include "tests/unit/unit.h"

#define BLOCK_TOKENS 16
#define BLOCKS_MAX 64
#define FAKE_JOBS_MAX 1024
#define FAKE_UNIX_S 0x60000000
#define FORK 256 /* prompts p and p + FORK share their first two blocks */

/* The layout's slots. An attention object has two pages and goes to an extent; a snapshot's shard
 * has one and goes inline. */
enum slot { ATTENTION, SNAPSHOT_0, SNAPSHOT_1, BLOB, SLOT_COUNT };

struct fixture {
    struct store_config config;
    struct store *store;
    struct keyspace *keyspace;
    uint64_t now_ns;
    int64_t calendar_s;      /* from FAKE_UNIX_S */
    uint64_t wake_ns;        /* what store_run() last returned */
    bool takes_single_turns; /* fixture_run() does, and so leaves resumable jobs unfinished */
    uint32_t last_stamp;
    struct error warning; /* the last */
    size_t job_count;
    struct fake_job {
        struct job *job;
        bool has_worked;
    } jobs[FAKE_JOBS_MAX];
};

extern struct fixture fixture;
extern struct fake_disk fake_disk;

/* Fills in fixture.config. No disk pages mean no disk tier. */
void fixture_configure(uint64_t ram_pages, uint64_t disk_pages);
/* A NULL tenant is the default one. */
enum cairn_status fixture_open_layout(struct tenant *tenant, struct keyspace **keyspace);
void fixture_open(void);
void fixture_start(uint64_t ram_pages, uint64_t disk_pages);
/* Stops the store so that nothing more reaches the fake disk. */
void fixture_cut_power(void);
void fixture_restart(void);

/* Runs the store until its resumable jobs are done, but none of the executor's. */
void fixture_run(void);
/* Takes a job one step, to the end of its work() or of its done(), and runs the store. */
void fixture_step_job(size_t index);
/* Runs the store and the jobs until there are none. */
void fixture_settle(void);
void fixture_pass_ms(uint64_t ms);
/* Runs jobs, and moves the clock as the store asks, until the flag is set. Fails on a hang. */
void fixture_await(const bool *flag);
#define STATS store_stats(fixture.store)

/* The objects of one slot at consecutive blocks of a prompt, and how to ask for them. */
struct range {
    uint32_t prompt;
    uint32_t block; /* the first is 1 */
    uint32_t count; /* 0: one */
    enum slot slot;
    uint64_t bytes;         /* 0: the layout's */
    const uint64_t *hashes; /* NULL: the prompt's */
    uint32_t chain_blocks;  /* 0: up to the range's end */
    bool bare;
    bool no_wait;
    uint32_t wait_ms;
    uint64_t start_sequence;
    uint64_t client_id;
    struct cairn_origin origin;
};
/* RANGE(prompt, block, count, slot, ...) */
#define RANGE(...) ((struct range){__VA_ARGS__})

struct request {
    struct range range;
    uint64_t hashes[BLOCKS_MAX];
    struct batch_entry entries[BLOCKS_MAX];
    struct batch batch;
    uint8_t statuses[BLOCKS_MAX];
    uint32_t stamps[BLOCKS_MAX]; /* each payload is made from its key and a new stamp */
    struct batch_results results;
    struct claim *claim;
    bool is_write;
    bool ready;
};

uint64_t prompt_hash(uint32_t prompt, uint32_t block);
void request_init(struct request *request, struct range range);
void request_submit(struct request *request, bool is_write);
/* Both of the above. */
void request_claim(struct request *request, struct range range, bool is_write);
/* Fills the granted objects, or checks all their bytes, and finishes the claim. */
void request_finish(struct request *request);

/* These take one object at a time, run jobs only while they must wait, and stop at a failure. */
enum cairn_status put(struct range range);
enum cairn_status get(struct range range);
/* Attention up to the block, and both shards of a snapshot there. */
void put_prefix(uint32_t prompt, uint32_t blocks);
void delete_objects(struct range range);

uint32_t count_present(struct range range);
/* Of the range's first object; all zeros on a miss. */
struct cairn_info info_of(struct range range);
struct lookup look_up(uint32_t prompt, uint32_t hold_ms);
uint32_t hit_blocks(uint32_t prompt);

struct wait {
    struct flush_waiter waiter;
    bool done;
};

void wait_on_done(struct flush_waiter *waiter);
void wait_begin(struct wait *wait, bool is_flush);
enum cairn_status wait_end(struct wait *wait);
enum cairn_status flush(void);

enum change { PURGE, PIN, UNPIN };

/* Starts a job without running the store. After a purge, rig.keyspace is the new one. */
enum cairn_status change_begin(struct wait *wait, enum change change, enum cairn_scope kind,
                               uint64_t hash);
/* Purges the layout, runs the store, and waits for no commit. Returns how many objects it had. */
uint64_t purge_layout(void);

#endif
