/* A cairn-server that the benchmark starts, and what /proc says about it. */
#ifndef CAIRN_TOOLS_COMPARE_SERVER_PROCESS_H
#define CAIRN_TOOLS_COMPARE_SERVER_PROCESS_H

#include "cairn.h"
#include "tools/compare/process.h"

#define AMPLE_DISK_BYTES (32 * GIB)

struct server_process {
    /* The caller's choices. All but the first are optional. */
    uint64_t ram_bytes;
    uint64_t disk_bytes;
    uint64_t disk_bytes_per_s; /* that a double of a slow drive lets it write */
    bool has_rdma;
    const char *auth_file;
    const char *secret_file; /* with which its clients connect */
    const char *tls_file;    /* a certificate and its key */
    const char *option;      /* one more */

    struct child_process process;
    pid_t store_thread;
    struct short_text directory;
    struct short_text local;  /* unix: */
    struct short_text remote; /* tcp://, tls:// or rdma:// */
};

/* Each of these three starts the server, or restarts it after a stop. This one returns as soon as
 * the server has logged that it is ready. */
void server_process_spawn(struct server_process *server);
/* Waits until the server has answered a client, and returns how long that took. */
uint64_t server_process_launch(struct server_process *server);
/* Also waits until the pool is faulted in. */
void server_process_start(struct server_process *server);
/* Kills it and removes its directory. */
void server_process_remove(struct server_process *server);

struct cairn_config server_process_client_config(const struct server_process *server);

/* The store thread's processor time. While the thread runs, this lags by up to a kernel tick. */
uint64_t server_process_store_thread_ns(const struct server_process *server);
/* The same after a short pause, in which a thread that has finished its work stops running. */
uint64_t server_process_store_thread_final_ns(const struct server_process *server);

/* What it has resident beside its pool, with its page tables. */
uint64_t server_process_overhead_bytes(const struct server_process *server);
/* The highest that this has been since the start, or since the last reset. */
uint64_t server_process_peak_overhead_bytes(const struct server_process *server);
void server_process_reset_peak(const struct server_process *server);

/* The bound that docs/storage.md gives for that overhead. */
static inline uint64_t server_process_allowance_bytes(uint64_t objects)
{
    return 64 * MIB + 200 * objects;
}

#endif
