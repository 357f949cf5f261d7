/* The memory that a client's user has registered, and what one RDMA transfer exposes. */
#ifndef CAIRN_CLIENT_REGISTRY_H
#define CAIRN_CLIENT_REGISTRY_H

#include "base/bytes.h"
#include "rdma/transport.h"

#include <pthread.h>

struct registry {
    pthread_mutex_t mutex;
    void *ranges; /* a search tree of struct registered */
};

void registry_init(struct registry *registry);
void registry_clear(struct registry *registry);

/* The caller sets the first three fields and zeroes the rest. */
struct exposure {
    struct registry *registry;
    struct card *card;
    unsigned access;
    struct writer segments; /* struct remote_segment */
    struct writer loans;    /* struct loan */
};

/* Finds the keys for the buffers. What is not registered is, until the exposure's end. */
enum cairn_status exposure_add(struct exposure *exposure, const struct spans *buffers,
                               struct error *error);
struct remote_segment *exposure_segments(const struct exposure *exposure, uint32_t *count);
/* Once the transfer has finished or been fenced. */
void exposure_end(struct exposure *exposure);

#endif
