/* What the parts of the stress share. */
#ifndef CAIRN_TESTS_STRESS_H
#define CAIRN_TESTS_STRESS_H

#include "base/clock.h"
#include "base/macros.h"

#include <cairn.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Only a hang should reach this, even under emulation. */
#define PATIENCE_MS 60000

_Noreturn void give_up(const char *file, int line, const char *condition);

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t deadline_ns_ = monotonic_ns() + PATIENCE_MS * NS_PER_MS; !(condition);           \
         sleep_ms(1))                                                                              \
    (monotonic_ns() < deadline_ns_ ? (void)0 : give_up(__FILE__, __LINE__, #condition))

/* A run goes on until each of these has happened often enough. */
// clang-format off
#define EVENTS(X)                                                                                  \
    X(stored) X(loaded) X(hit) X(waited) X(cancelled) X(timed_out) X(repeated) X(late)             \
    X(abandoned) X(frozen) X(killed)
// clang-format on

enum event {
#define X(name) EVENT_##name,
    EVENTS(X)
#undef X
        EVENT_COUNT
};

/* In memory that all the processes share. */
struct run {
    const char *address;
    uint32_t connect_flags;
    atomic_uint events[EVENT_COUNT];
    atomic_uint ended_calls;
    atomic_bool is_over;
};

extern struct run *run;

static inline uint32_t random_below(uint64_t *state, uint32_t bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*state >> 32) * bound >> 32);
}

/* ---- calls.c: random calls, and the checking of their bytes ---- */

#define PROMPT_BLOCKS 4
#define CALL_OBJECTS_MAX (PROMPT_BLOCKS + 2)
/* Three of them are enough for a call to use several lanes. */
#define BLOB_BYTES_MAX (3 * MIB / 2)
#define CALL_BYTES_MAX (3 * BLOB_BYTES_MAX)

extern const char LAYOUT[];

enum verb { PUT, GET, LOOKUP, HOLD, DELETE };

struct call {
    uint8_t *memory; /* CALL_BYTES_MAX of it */
    size_t used_bytes;
    enum verb verb;
    struct cairn_options options;
    bool is_blobs;
    uint64_t hashes[PROMPT_BLOCKS];
    struct cairn_chain chain;
    size_t count;
    struct cairn_object objects[CALL_OBJECTS_MAX];
    struct cairn_segment segments[CALL_OBJECTS_MAX][2];
    struct cairn_hit *hit;
};

/* Before any process is forked. */
void contents_init(uint64_t seed);
/* Checks that nothing has touched the memory since the last call ended. */
void call_check_idle(const struct call *call);
void call_invent(struct call *call, uint64_t *random);
enum cairn_status call_announce(struct call *call, struct cairn_cache *cache);
/* Checks the outcome, and reuses the memory at once. */
void call_end(struct call *call, struct cairn_cache *cache, enum cairn_status status);
/* Loads and checks all that the server has. Returns the number of objects. */
unsigned check_all_stored(struct cairn_cache *cache);

/* ---- engine.c: one client process ---- */

struct cairn_cache *connect_and_open(struct cairn_client **client);
/* A number from the server's report, and from the client's own. */
long long on_server(struct cairn_client *client, const char *name);
long long in_use(struct cairn_client *client, const char *name);
/* Returns when the run is over, having checked that the client has nothing in use. */
void engine_run(uint64_t seed);

#endif
