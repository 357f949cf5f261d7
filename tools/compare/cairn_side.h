/* A Cairn server of the benchmark's own, and calls on it that die unless all went well. */
#ifndef CAIRN_TOOLS_COMPARE_CAIRN_SIDE_H
#define CAIRN_TOOLS_COMPARE_CAIRN_SIDE_H

#include "tools/compare/process.h"
#include "tools/compare/work.h"

struct server {
    /* The caller's choices: */
    uint64_t ram_bytes;
    bool has_disk;
    bool has_rdma;
    const char *option; /* one more, or NULL */

    struct process process;
    struct text directory;
    struct text local;  /* unix: */
    struct text remote; /* tcp:// or rdma:// */
};

/* Enough for the work, and for the few objects that are on their way. */
uint64_t ram_for(const struct work *work);

/* Starts it, or after a stop restarts it, and returns how long it took to accept a connection. */
uint64_t server_launch(struct server *server);
/* The same, and then waits until its pool is faulted in. */
void server_start(struct server *server);
/* Kills it and removes its directory. */
void server_remove(struct server *server);
/* What it has resident beside its pool, with its page tables. */
uint64_t server_overhead_bytes(const struct server *server);

struct user {
    struct cairn_client *client;
    struct cairn_cache *cache;
    const struct work *work;
};

/* `threads` may be 0, for the default. */
struct user user_connect(const char *address, const struct work *work, unsigned threads);
void user_close(struct user *user);

typedef enum cairn_status batch_fn(struct cairn_cache *cache, const struct cairn_chain *chain,
                                   struct cairn_object *objects, size_t count,
                                   const struct cairn_options *options);

/* These return the time that they took. `chain` may be NULL. */
uint64_t user_call(const struct user *user, batch_fn *call, const struct cairn_chain *chain,
                   struct cairn_object *objects, size_t count);
uint64_t user_store(const struct user *user);
uint64_t user_flush(const struct user *user);
/* A lookup that holds; the release is not timed. */
uint64_t user_lookup(const struct user *user);
/* The same, and a get of all objects. */
uint64_t user_restore(const struct user *user);
void user_purge(const struct user *user);

#endif
