/* Who asks how much of the server, and how long the answers take. The store thread owns it. */
#ifndef CAIRN_SERVER_STORE_ACTIVITY_H
#define CAIRN_SERVER_STORE_ACTIVITY_H

#include "base/hashmap.h"
#include "server/store/session.h"
#include "storage/store.h"

#define LATENCY_BOUNDS 20

extern const char *const TIMED_OP_NAMES[TIMED_OPS];
extern const uint64_t LATENCY_BOUNDS_NS[LATENCY_BOUNDS];

struct latencies {
    struct histogram {
        uint64_t counts[LATENCY_BOUNDS + 1]; /* each up to its bound; the last, beyond them all */
        uint64_t sum_ns;
    } of[TIMED_OPS];
};

/* A tenant's part of the store's counters of these names. */
#define TENANT_COUNTERS(X)                                                                         \
    X(lookups)                                                                                     \
    X(lookup_tokens) X(hit_tokens) X(gets) X(get_bytes) X(get_misses) X(puts) X(put_bytes)

struct tenant_activity {
    const struct tenant *tenant;
    struct latencies latencies;
    uint64_t client_count;
#define X(name) uint64_t name;
    TENANT_COUNTERS(X)
#undef X
    UT_hash_handle by_tenant;
};

/* The connections of one tenant and one name, from one local process, or from one host. */
struct client_activity {
    struct client_key {
        struct tenant_activity *tenant;
        char peer[PEER_BYTES];
        char name[CLIENT_NAME_BYTES_MAX + 1];
    } key;
    uint64_t since_ns;
    uint64_t connections;
    uint64_t requests;
    uint64_t get_bytes;
    uint64_t put_bytes;
    UT_hash_handle by_key;
    TAILQ_ENTRY(client_activity) link;
};

struct activity {
    struct latencies latencies;
    struct tenant_activity *tenants;
    struct client_activity *clients;
    TAILQ_HEAD(, client_activity) recent; /* the client with the latest request is first */
};

void activity_init(struct activity *activity);
/* After the last connection has left. */
void activity_free(struct activity *activity);

/* NULL if no client has acted for the tenant. */
struct tenant_activity *activity_find(const struct activity *activity, const struct tenant *tenant);
/* For a connection that was admitted. NULL without memory. */
struct client_activity *activity_join(struct activity *activity, const struct tenant *tenant,
                                      const char *peer, const char *name);
/* Does nothing for NULL. */
void activity_leave(struct activity *activity, struct client_activity *client);
/* Counts a request that has just ended. */
void activity_note(struct activity *activity, struct client_activity *client, enum timed_op timed,
                   uint64_t arrived_ns);
void activity_note_lookup(struct client_activity *client, uint64_t asked_tokens,
                          uint64_t hit_tokens);
/* For the objects of a get or put that have moved. */
void activity_note_moved(struct client_activity *client, bool is_put, uint64_t objects,
                         uint64_t bytes);

#endif
