/* A trace in Mooncake's format: one JSON object a line, with input_length and hash_ids. */
#ifndef CAIRN_TOOLS_BENCH_TRACE_H
#define CAIRN_TOOLS_BENCH_TRACE_H

#include "base/error.h"
#include "base/vector.h"

#define TRACE_BLOCK_TOKENS 512

struct trace_request {
    size_t line;
    uint32_t tokens;
    uint32_t blocks; /* the whole ones before the last token, which an engine always computes */
    size_t first_id;
};

struct trace {
    VECTOR(struct trace_request) requests;
    VECTOR(uint64_t) ids; /* one a block */
    uint32_t block_tokens;
    uint32_t tokens_max;
};

/* Reads up to `limit` requests, and at least one. Free the trace after a failure too. */
enum cairn_status trace_read(struct trace *trace, const char *path, uint64_t limit,
                             struct error *error);
void trace_free(struct trace *trace);

/* Makes up the request's chain, and returns its length. */
uint32_t trace_chain(const struct trace *trace, const struct trace_request *request,
                     uint32_t unit_tokens, uint64_t *hashes);

#endif
