/*
 * A server's pool, mapped into this process. Once a GPU is involved it is also pinned for DMA, in
 * pieces, since pinning is slow: those that a call needs at once, and the rest in the background.
 */
#ifndef CAIRN_CLIENT_MAPPING_H
#define CAIRN_CLIENT_MAPPING_H

#include "base/error.h"
#include "base/spans.h"

#include <pthread.h>
#include <stdatomic.h>

/* What a client's mappings share. They may outlive their sessions, but not the client. */
struct mappings {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    unsigned thread_count;
    _Atomic uint64_t pinned_bytes;
};

void mappings_init(struct mappings *mappings);
/* Waits until the closed mappings are gone. */
void mappings_await(struct mappings *mappings);

struct mapping;

/* NULL, with the reason, if the pool cannot be mapped safely. */
struct mapping *mapping_open(struct mappings *mappings, int fd, uint64_t bytes,
                             struct error *error);
/* Does not wait for the unpinning. No copy may be running. */
void mapping_close(struct mapping *mapping);
uint8_t *mapping_base(const struct mapping *mapping);

void mapping_start_pinning(struct mapping *mapping, int device);
/* Pins the ranges, and lists them in `pinned`, cut where one copy may not cross. */
enum cairn_status mapping_pin(struct mapping *mapping, int device, const struct spans *ranges,
                              struct spans *pinned, struct error *error);
/* True, with the reason, if some piece could not be pinned. */
bool mapping_refusal(struct mapping *mapping, struct error *reason);

#endif
