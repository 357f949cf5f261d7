/* A trace in Mooncake's format: one JSON object a line, with input_length and hash_ids. */
#ifndef CAIRN_TOOLS_BENCH_TRACE_H
#define CAIRN_TOOLS_BENCH_TRACE_H

#include "base/bytes.h"
#include "base/error.h"

#define TRACE_BLOCK_TOKENS 512

struct trace_request {
    size_t line;
    uint32_t tokens;
    uint32_t blocks; /* the whole ones before the last token, which an engine always computes */
    size_t first_id;
};

struct trace {
    size_t count;
    uint32_t blocks_max;
    struct writer requests; /* struct trace_request */
    struct writer ids;      /* uint64_t, one a block */
    struct writer hashes;   /* uint64_t, after trace_make_chains() */
    uint32_t block_units;
};

/* Reads up to `limit` requests, and at least one. Free the trace after a failure too. */
enum cairn_status trace_read(struct trace *trace, const char *path, uint64_t limit,
                             struct error *error);
void trace_free(struct trace *trace);

struct trace_request trace_request(const struct trace *trace, size_t index);
/* Makes up the tokens of the request's blocks. Blocks with the same id get the same tokens. */
void trace_tokens(const struct trace *trace, const struct trace_request *request, uint32_t *tokens);

/* Makes up a chain for each request, with so many hashes a block. False without memory. */
bool trace_make_chains(struct trace *trace, uint32_t block_units);
struct cairn_chain trace_chain(const struct trace *trace, const struct trace_request *request);

#endif
