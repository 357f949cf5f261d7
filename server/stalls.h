/*
 * Finds the clients whose gets and puts have kept RAM for longer than --stall-timeout, on any
 * transport, and whether or not they are still connected. The store thread owns it.
 */
#ifndef CAIRN_SERVER_STALLS_H
#define CAIRN_SERVER_STALLS_H

#include "base/hashmap.h"
#include "base/names.h"
#include "server/loop.h"
#include "storage/store.h"

#define PEER_BYTES 64

struct stalled_client {
    struct stalled_key {
        const struct tenant *tenant;
        char peer[PEER_BYTES];
        char name[CLIENT_NAME_BYTES_MAX + 1];
    } key;
    uint64_t since_ns; /* of its first stalled grant */
    uint64_t put_bytes;
    uint64_t get_bytes;
    uint64_t grant_count;
    UT_hash_handle by_key;
};

/* The RAM of one get or put. It names its client itself, since it may outlive the session. */
struct watched_grant {
    struct stalled_key client;
    uint64_t since_ns;
    uint64_t bytes;
    bool is_put;
    bool is_running;                /* in `stalls.running` */
    struct stalled_client *stalled; /* or NULL */
    TAILQ_ENTRY(watched_grant) link;
};

struct stalls {
    uint64_t timeout_ns;
    struct event *timer; /* pending while any grant is running */
    bool has_timer_pending;
    TAILQ_HEAD(, watched_grant) running; /* oldest first */
    struct stalled_client *clients;      /* oldest first */
    uint64_t bytes;
};

/* False without memory. */
bool stalls_open(struct stalls *stalls, struct loop *loop, uint64_t timeout_ms);
/* After the last grant has ended. */
void stalls_close(struct stalls *stalls);

void stalls_watch(struct stalls *stalls, struct watched_grant *grant,
                  const struct stalled_key *client, bool is_put, uint64_t bytes);
/* Takes a grant of all zeros too. */
void stalls_unwatch(struct stalls *stalls, struct watched_grant *grant);

#endif
