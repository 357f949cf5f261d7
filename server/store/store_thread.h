/*
 * The thread `cairn-store`, which owns the store, the sessions and the peers. In each turn it takes
 * a bounded batch of commands and then calls store_run(). These
 * functions are for the main thread, and wait for the store thread.
 */
#ifndef CAIRN_SERVER_STORE_STORE_THREAD_H
#define CAIRN_SERVER_STORE_STORE_THREAD_H

#include "server/store/command.h"

struct store_thread {
    struct loop loop;
    struct store_context context;
    struct disk *disk;       /* may be NULL */
    struct workers *workers; /* with a disk */
    struct event *jobs_finished;
    bool is_stopping;
};

/* Before any thread starts: makes Jansson assert that the store thread never calls it. */
void store_thread_forbid_json(void);
/* Starts the thread, and opens the disk tier, whose traits go into `info`. Stop it in any case. */
enum cairn_status store_thread_open(struct store_thread *thread, struct server_info *info,
                                    const struct net_counters *counters, struct error *error);
/* Once there is a pool: creates the store from what the disk has, on the caller's thread, and
 * hands it over. */
enum cairn_status store_thread_recover(struct store_thread *thread, struct error *error);
/* Sets the tenants' maximum ages too. */
void store_thread_set_quotas(struct store_thread *thread, const struct auth_file *auth);
/* Returns once the peers' file is written. */
void store_thread_save_peers(struct store_thread *thread);
/* Once all sessions are closed: makes everything durable. */
enum cairn_status store_thread_flush(struct store_thread *thread, struct error *error);
/* Waits for the disk jobs. Afterwards the store starts no work, and so reuses no RAM. */
void store_thread_pause(struct store_thread *thread);
/* Once all transfers are released: destroys the store, ends the thread and closes the disk. */
void store_thread_stop(struct store_thread *thread);

#endif
