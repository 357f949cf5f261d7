/* Turns the pages of cairn_server_trace() into a trace for cairn-bench. */
#ifndef CAIRN_TOOLS_CAIRNCTL_TRACE_WRITER_H
#define CAIRN_TOOLS_CAIRNCTL_TRACE_WRITER_H

#include "base/vector.h"
#include "keys/layout.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <stdio.h>

struct trace_writer {
    FILE *file;
    uint32_t unit_tokens;
    uint64_t requests_max;
    /* Of the trace so far: */
    uint64_t requests;
    uint64_t repeats; /* lookups that were left out, since they repeat a request */
    uint64_t prompt_tokens;
    uint64_t hit_tokens;
    /* The rest is the writer's own. */
    EVP_CIPHER_CTX *cipher;
    struct sighting *sightings;
    VECTOR(uint64_t) digests; /* of the event at hand */
    uint64_t event_count;
    uint64_t start_ns;
    uint64_t latest_ns;
};

/* After the first three fields are set. Free the writer after a failure too. */
enum cairn_status trace_writer_start(struct trace_writer *writer, struct error *error);
/* Writes the events of one call's pages, in the order in which they happened. */
enum cairn_status trace_writer_add(struct trace_writer *writer, const json_t *pages,
                                   struct error *error);
void trace_writer_free(struct trace_writer *writer);

#endif
