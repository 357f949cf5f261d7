/* A real cairn-server process: $CAIRN_BUILD/bin/cairn-server. It never outlives its parent. */
#ifndef CAIRN_TESTS_GPU_SERVER_H
#define CAIRN_TESTS_GPU_SERVER_H

#include <sys/types.h>

#define SERVER_ADDRESS_BYTES 120

/* All zeros is one that has never run. A restart keeps the addresses. */
struct server {
    pid_t pid;
    int log_fd;
    char unix_address[SERVER_ADDRESS_BYTES];
    char tcp_address[SERVER_ADDRESS_BYTES];
    char rdma_address[SERVER_ADDRESS_BYTES];
    const char *second_rdma_address; /* for the caller to set, or NULL */
};

/* Returns once it is ready. `rdma_host` may be NULL. */
void server_start(struct server *server, const char *directory, const char *ram,
                  const char *rdma_host);
void server_kill(struct server *server);
/* A clean stop, which must succeed. */
void server_stop(struct server *server);

/* A new directory for sockets, and its removal with all that is in it. */
const char *scratch_create(void);
void scratch_remove(const char *directory);

#endif
