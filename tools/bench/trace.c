/* Reads a trace whole, so that a bad line stops a replay before it has stored anything. */
#include "tools/bench/trace.h"

#include "base/text.h"
#include "base/xxh3.h"
#include "keys/json_input.h"
#include "tools/common/files.h"

#include <stdlib.h>

#define ONE_A_LINE "; a trace has one request a line, as `jq -c` writes them"

/* Other fields are ignored, so one is called unknown only where it seems to replace one of ours. */
static enum cairn_status check_names(json_t *object, struct error *error)
{
    static const char *const NEEDED[] = {"input_length", "hash_ids"};
    for (size_t i = 0; i < COUNT_OF(NEEDED); i++) {
        const char *given =
            json_object_get(object, NEEDED[i]) ? NULL : json_input_mistyped_name(object, NEEDED[i]);
        if (given)
            return FAIL(error, CAIRN_INVALID, "unknown field \"%.80s\"; the nearest is \"%s\"",
                        given, NEEDED[i]);
    }
    return CAIRN_OK;
}

static enum cairn_status add_request(struct trace *trace, json_t *object, size_t line,
                                     struct error *error)
{
    if (!json_is_object(object))
        return FAIL(error, CAIRN_INVALID, "a request must be a JSON object%s",
                    json_is_object(json_array_get(object, 0)) ? ONE_A_LINE : "");
    if (check_names(object, error) != CAIRN_OK)
        return CAIRN_INVALID;
    json_int_t tokens;
    if (!json_input_integer(json_object_get(object, "input_length"), &tokens) || tokens < 1 ||
        tokens > TOKENS_MAX)
        return FAIL(error, CAIRN_INVALID, "input_length must be an integer from 1 to %d",
                    TOKENS_MAX);
    const json_t *ids = json_object_get(object, "hash_ids");
    if (!json_is_array(ids))
        return FAIL(error, CAIRN_INVALID, "hash_ids must be an array of integers");
    struct trace_request request = {.line = line,
                                    .tokens = (uint32_t)tokens,
                                    .blocks = (uint32_t)(tokens - 1) / TRACE_BLOCK_TOKENS,
                                    .first_id = trace->ids.count};
    /* More ids mean smaller blocks, and reading them as ours would overstate the hit rate. */
    if (json_array_size(ids) < request.blocks || json_array_size(ids) > request.blocks + 1)
        return FAIL(error, CAIRN_INVALID,
                    "hash_ids has %zu ids, but %u tokens need %u or %u: one for every %d",
                    json_array_size(ids), request.tokens, request.blocks, request.blocks + 1,
                    TRACE_BLOCK_TOKENS);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_int_t id;
        if (!json_input_integer(json_array_get(ids, i), &id))
            return FAIL(error, CAIRN_INVALID, "hash_ids[%zu] is not an integer", i);
        if (i < request.blocks)
            VECTOR_PUSH(&trace->ids, (uint64_t)id);
    }
    VECTOR_PUSH(&trace->requests, request);
    trace->tokens_max = MAX(trace->tokens_max, request.tokens);
    return trace->ids.failed || trace->requests.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

static enum cairn_status refuse_syntax(const char *text, const json_error_t *syntax,
                                       struct error *error)
{
    if (strncmp(text, "\x1f\x8b", 2) == 0)
        return FAIL(error, CAIRN_INVALID, "it is compressed; pipe it from zcat, and name it -");
    bool is_cut = json_error_code(syntax) == json_error_premature_end_of_input;
    return FAIL(error, CAIRN_INVALID, "bad JSON: %s%s", syntax->text, is_cut ? ONE_A_LINE : "");
}

/* Traces get joined with cat, so a mark or a second request may follow on any line. */
static enum cairn_status add_line(struct trace *trace, const char *text, size_t bytes, size_t line,
                                  uint64_t limit, struct error *error)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t at = 0; status == CAIRN_OK && trace->requests.count < limit;) {
        at += strspn(text + at, " \t\r\n");
        at += text_bom_bytes(text + at, bytes - at);
        if (at + strspn(text + at, " \t\r\n") == bytes)
            break;
        json_error_t syntax;
        json_t *object = json_input_load(text + at, bytes - at,
                                         JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &syntax);
        status = object ? add_request(trace, object, line, error)
                        : refuse_syntax(text + at, &syntax, error);
        json_decref(object);
        at += (size_t)syntax.position;
    }
    if (status != CAIRN_OK)
        error_prefix(error, "line %zu", line);
    return status;
}

static enum cairn_status add_lines(struct trace *trace, FILE *file, uint64_t limit,
                                   struct error *error)
{
    char *text = NULL;
    size_t capacity = 0;
    enum cairn_status status = CAIRN_OK;
    for (size_t line = 1; status == CAIRN_OK && trace->requests.count < limit && !feof(file);
         line++) {
        ssize_t bytes = getline(&text, &capacity, file);
        if (bytes >= 0)
            status = add_line(trace, text, (size_t)bytes, line, limit, error);
        else if (!feof(file))
            status = FAIL(error, CAIRN_SYSTEM_ERROR, "%m");
    }
    free(text);
    if (status == CAIRN_OK && trace->requests.count == 0)
        return FAIL(error, CAIRN_INVALID, "it has no requests");
    return status;
}

enum cairn_status trace_read(struct trace *trace, const char *path, uint64_t limit,
                             struct error *error)
{
    *trace = (struct trace){.block_tokens = TRACE_BLOCK_TOKENS};
    FILE *file = file_open(path, error);
    enum cairn_status status = file ? add_lines(trace, file, limit, error) : CAIRN_SYSTEM_ERROR;
    if (file && file != stdin)
        fclose(file);
    if (status != CAIRN_OK)
        error_prefix(error, "%s", path);
    return status;
}

void trace_free(struct trace *trace)
{
    VECTOR_FREE(&trace->requests);
    VECTOR_FREE(&trace->ids);
}

uint32_t trace_chain(const struct trace *trace, const struct trace_request *request,
                     uint32_t unit_tokens, uint64_t *hashes)
{
    uint32_t count = request->blocks * trace->block_tokens / unit_tokens;
    uint64_t hash = 0;
    for (uint32_t unit = 0, block = 0; unit < count; unit++) {
        for (; block * trace->block_tokens < (unit + 1) * unit_tokens; block++)
            hash = XXH3_64bits_withSeed(&trace->ids.items[request->first_id + block],
                                        sizeof *trace->ids.items, hash);
        hashes[unit] = XXH3_64bits_withSeed(&hash, sizeof hash, unit);
    }
    return count;
}
