/*
 * The secret that a client proves. If it comes from a file, each new connection reads the file
 * again. The servers may learn of a new secret later than the client, and not all at once, so the
 * one before is kept too. A new secret cannot move the client to another tenant. Safe on any
 * thread.
 */
#ifndef CAIRN_CLIENT_NET_CLIENT_SECRET_H
#define CAIRN_CLIENT_NET_CLIENT_SECRET_H

#include "wire/auth.h"

#include <limits.h>
#include <pthread.h>
#include <sys/types.h>

struct known_secret {
    struct credential credential; /* an id of 0: there is none */
    bool was_accepted;            /* by some server, and for the client's tenant */
};

struct client_secret {
    char path[PATH_MAX];   /* absolute; empty if there is no file to read again */
    uid_t owner;           /* of the file, at the start */
    pthread_mutex_t mutex; /* for the rest */
    struct known_secret newest;
    struct known_secret previous;
    bool has_connected;
    char tenant[AUTH_NAME_BYTES_MAX + 1]; /* empty until a server has named it */
};

/* Without a secret. */
void client_secret_init(struct client_secret *secret);
/* Before any other thread uses it. The error quotes neither the secret nor the path. */
enum cairn_status client_secret_load(struct client_secret *secret, const char *given_path,
                                     const char *working_directory, struct error *error);

/* Gives the secret to try first. If the file has none now, it fails and gives the last one read. */
enum cairn_status client_secret_newest(struct client_secret *secret, struct credential *credential,
                                       struct error *error);
/* Gives the one to try after a refusal. False if there is no other. */
bool client_secret_other(struct client_secret *secret, uint64_t refused_id,
                         struct credential *credential);
/* A server has accepted the secret, for this tenant. A server of release 0.1 names none. Fails if
 * the connection must not be used. */
enum cairn_status client_secret_accept(struct client_secret *secret, uint64_t id,
                                       struct slice tenant, struct error *error);

#endif
