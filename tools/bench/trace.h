/* A trace: requests without their text, in the formats of docs/tools.md. */
#ifndef CAIRN_TOOLS_BENCH_TRACE_H
#define CAIRN_TOOLS_BENCH_TRACE_H

#include "base/error.h"
#include "base/text.h"
#include "base/vector.h"

struct trace_request {
    const char *path;
    size_t line;
    size_t number;    /* in the order of reading */
    double time_s;    /* within its conversation, or 0 */
    double arrival_s; /* that, or its timestamp, which does not decide the order */
    size_t first_prefix;
    uint32_t copy; /* from trace_scale() */
    uint32_t tokens;
};

struct trace {
    VECTOR(struct trace_request) requests; /* in the order of playing */
    VECTOR(uint64_t) prefixes;             /* for each block, a hash of the ids up to its own */
    struct kept_text *paths;
    uint32_t block_tokens;
    uint32_t tokens_max;
    uint32_t head_tokens; /* of a system prompt that trace_scale() has put before each request */
};

struct trace_source {
    char *const *paths; /* of files and folders */
    size_t path_count;
    uint64_t requests_max;
    uint32_t block_tokens; /* 0: as the trace states or shows */
};

/* Reads at least one request. Free the trace after a failure too. */
enum cairn_status trace_read(struct trace *trace, const struct trace_source *source,
                             struct error *error);
void trace_free(struct trace *trace);

/* Follows each request with its copies, which share nothing with each other, and then puts one
 * system prompt before them all. That has at least `head_tokens`, in whole blocks. */
enum cairn_status trace_scale(struct trace *trace, uint32_t copies, uint64_t head_tokens,
                              struct error *error);

/* Makes up the request's chain, and returns its length. It covers the trace's whole blocks before
 * the last token, which an engine always computes. Two prompts share a hash only if they share all
 * the blocks that it touches, so blocks of another size than the unit never overstate a hit. */
uint32_t trace_chain(const struct trace *trace, const struct trace_request *request,
                     uint32_t unit_tokens, uint64_t *hashes);

/* Says in the error which request it is about. */
static inline void trace_name_request(const struct trace_request *request, struct error *error)
{
    error_prefix(error, "%s: line %zu", request->path, request->line);
}

#endif
