/*
 * `cairnctl drain` and `cairnctl copy` (docs/maintenance.md). They work on single members of a
 * cluster, which the API does not show, so they are built on the client's inner functions. Only
 * cairnctl links them, and this is the only header of the folder that it includes.
 */
#ifndef CAIRN_CLIENT_COPY_COPY_H
#define CAIRN_CLIENT_COPY_COPY_H

#include "base/error.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>

enum copy_phase { COPY_LISTING, COPY_COPYING, COPY_FLUSHING, COPY_WAITING };

struct copy_progress {
    enum copy_phase phase;
    unsigned pass; /* from 1 */
    uint64_t elapsed_ms;
    /* Of this pass. Until its listing is whole, `listed` is what the sources have reported. */
    struct cairn_tally listed;
    struct cairn_tally done;   /* the part that a target is known to have */
    uint64_t pins;             /* the named ones, and the ends of the others */
    struct cairn_tally copied; /* in all passes */
};

static inline void tally_add(struct cairn_tally *sum, struct cairn_tally more)
{
    sum->objects += more.objects;
    sum->bytes += more.bytes;
}

struct copy_settings {
    uint64_t bytes_per_s;
    uint32_t within_ms; /* 0: no time limit */
    bool may_evict;
    const atomic_bool *is_interrupted;
    /* Both run on the caller's thread, and the first at every step. */
    void (*report)(const struct copy_progress *progress);
    void (*warn)(const char *text);
};

/* A server or a cluster, as cairn_connect() takes it. */
struct copy_endpoint {
    const char *address;
    struct cairn_config config;
};

/* Both calls leave their last progress in `progress`, also if they fail. */

/* Moves the objects of the member, given by its id or address, to the others, and retires it. */
CAIRN_API enum cairn_status cairn_drain(const struct copy_endpoint *cluster, const char *member,
                                        const struct copy_settings *settings,
                                        struct copy_progress *progress, struct error *error);
CAIRN_API enum cairn_status cairn_cancel_drain(const struct copy_endpoint *cluster,
                                               const char *member, struct error *error);
/* `layouts` is an array of entries of cairn_server_layouts(). */
CAIRN_API enum cairn_status cairn_copy(const struct copy_endpoint *from,
                                       const struct copy_endpoint *to, const json_t *layouts,
                                       const struct copy_settings *settings,
                                       struct copy_progress *progress, struct error *error);

#endif
