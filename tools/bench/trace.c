/* Reads a trace whole, so that a bad line stops a replay before it has stored anything. */
#include "tools/bench/trace.h"

#include "base/user_path.h"
#include "base/xxh3.h"
#include "keys/json_input.h"
#include "tools/bench/json_stream.h"
#include "tools/common/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#define MOONCAKE_BLOCK_TOKENS 512
#define AMBIGUITY "the trace's block size is ambiguous, since blocks of %s tokens fit its requests"

struct trace_reader {
    struct trace *trace;
    const struct trace_source *source;
    struct error *error;
    const char *path;
    struct json_stream stream;
    /* The block sizes that fit all requests so far: */
    uint32_t block_least;
    uint32_t block_most;
    uint64_t conversations;
};

/* Where a request stands. */
struct request_scope {
    const char *length_name;
    uint64_t id_seed; /* differs between conversations whose ids are local */
    double time_s;
};

/* Other fields are ignored, so one is called unknown only where it seems to replace one of ours. */
static enum cairn_status check_name(json_t *object, const char *name, struct error *error)
{
    const char *given =
        json_object_get(object, name) ? NULL : json_input_mistyped_name(object, name);
    return given ? FAIL(error, CAIRN_INVALID, "unknown field \"%.80s\"; the nearest is \"%s\"",
                        given, name)
                 : CAIRN_OK;
}

static enum cairn_status read_tokens(const json_t *object, const char *name, uint32_t *tokens,
                                     struct error *error)
{
    json_int_t number;
    if (!json_input_integer(json_object_get(object, name), &number) || number < 1 ||
        number > TOKENS_MAX)
        return FAIL(error, CAIRN_INVALID, "%s must be an integer from 1 to %d", name, TOKENS_MAX);
    *tokens = (uint32_t)number;
    return CAIRN_OK;
}

struct block_range_text {
    char text[32];
};

static struct block_range_text format_block_range(const struct trace_reader *reader)
{
    struct block_range_text range;
    if (reader->block_most == reader->block_least || reader->block_most == TOKENS_MAX)
        snprintf(range.text, sizeof range.text, "%u%s", reader->block_least,
                 reader->block_most == TOKENS_MAX ? " or more" : "");
    else
        snprintf(range.text, sizeof range.text, "%u to %u", reader->block_least,
                 reader->block_most);
    return range;
}

static bool narrow_blocks(struct trace_reader *reader, uint32_t least, uint32_t most)
{
    least = MAX(least, reader->block_least);
    most = MIN(most, reader->block_most);
    if (least > most)
        return false;
    reader->block_least = least;
    reader->block_most = most;
    return true;
}

static enum cairn_status read_stated_block(struct trace_reader *reader, const json_t *object)
{
    const json_t *stated = json_object_get(object, "block_size");
    if (!stated || json_is_null(stated) || reader->source->block_tokens)
        return CAIRN_OK;
    uint32_t tokens;
    enum cairn_status status = read_tokens(object, "block_size", &tokens, reader->error);
    if (status == CAIRN_OK && !narrow_blocks(reader, tokens, tokens))
        return FAIL(reader->error, CAIRN_INVALID,
                    "block_size is %u, but the earlier requests have blocks of %s tokens", tokens,
                    format_block_range(reader).text);
    return status;
}

/* A request has an id for each whole block before its last token, and may have one for the rest. */
static enum cairn_status fit_block(struct trace_reader *reader, uint32_t tokens, size_t ids)
{
    uint32_t least = (uint32_t)((tokens - 1) / (ids + 1)) + 1;
    uint32_t most = ids > 1 ? (uint32_t)((tokens - 1) / (ids - 1)) : TOKENS_MAX;
    if (narrow_blocks(reader, least, most))
        return CAIRN_OK;
    return FAIL(reader->error, CAIRN_INVALID,
                "hash_ids has %zu ids, but %u tokens need %u to %u, since the trace's blocks have "
                "%s tokens",
                ids, tokens, (tokens - 1) / reader->block_most,
                (tokens - 1) / reader->block_least + 1, format_block_range(reader).text);
}

static enum cairn_status add_prefixes(struct trace_reader *reader, const json_t *ids, uint64_t hash)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        json_int_t number;
        if (json_is_string(id))
            hash = XXH3_64bits_withSeed(json_string_value(id), json_string_length(id), ~hash);
        else if (json_input_integer(id, &number))
            hash = XXH3_64bits_withSeed(&number, sizeof number, hash);
        else
            return FAIL(reader->error, CAIRN_INVALID, "hash_ids[%zu] is not an integer or a string",
                        i);
        VECTOR_PUSH(&reader->trace->prefixes, hash);
    }
    return reader->trace->prefixes.failed ? FAIL_NO_MEMORY(reader->error) : CAIRN_OK;
}

static enum cairn_status add_request(struct trace_reader *reader, const json_t *object,
                                     struct request_scope scope)
{
    struct trace *trace = reader->trace;
    const json_t *timestamp_ms = json_object_get(object, "timestamp");
    struct trace_request request = {.path = reader->path,
                                    .line = reader->stream.line,
                                    .number = trace->requests.count,
                                    .time_s = scope.time_s,
                                    .arrival_s = json_is_number(timestamp_ms)
                                                     ? json_number_value(timestamp_ms) / 1000
                                                     : scope.time_s,
                                    .first_prefix = trace->prefixes.count};
    const json_t *ids = json_object_get(object, "hash_ids");
    enum cairn_status status =
        read_tokens(object, scope.length_name, &request.tokens, reader->error);
    if (status == CAIRN_OK && !json_is_array(ids))
        status = FAIL(reader->error, CAIRN_INVALID, "hash_ids must be an array of ids");
    if (status == CAIRN_OK)
        status = add_prefixes(reader, ids, scope.id_seed);
    if (status == CAIRN_OK)
        status = fit_block(reader, request.tokens, json_array_size(ids));
    if (status != CAIRN_OK)
        return status;
    trace->tokens_max = MAX(trace->tokens_max, request.tokens);
    return VECTOR_PUSH(&trace->requests, request) ? CAIRN_OK : FAIL_NO_MEMORY(reader->error);
}

static double time_of(const json_t *request)
{
    return json_number_value(json_object_get(request, "t"));
}

/* A call that failed before the model counted its prompt. */
static bool has_no_prompt(const json_t *request)
{
    json_int_t tokens;
    return json_input_integer(json_object_get(request, "in"), &tokens) && tokens == 0;
}

/* Those of a conversation or a sub-agent that starts at the scope's time. Some traces count a
 * sub-agent's times from its own start, and others from the conversation's. */
static enum cairn_status add_agent(struct trace_reader *reader, const json_t *requests,
                                   struct request_scope scope)
{
    double origin_s = time_of(json_array_get(requests, 0)) < scope.time_s ? scope.time_s : 0;
    for (size_t i = 0; i < json_array_size(requests); i++) {
        const json_t *request = json_array_get(requests, i);
        const json_t *nested = json_object_get(request, "requests");
        if (has_no_prompt(request))
            continue;
        scope.time_s = origin_s + time_of(request);
        enum cairn_status status;
        /* Without its time, a request would be played out of turn and change the hit rate. */
        if (!json_is_number(json_object_get(request, "t")))
            status = FAIL(reader->error, CAIRN_INVALID, "t must be a number of seconds");
        else if (json_is_array(nested))
            status = add_agent(reader, nested, scope);
        else
            status = add_request(reader, request, scope);
        if (status != CAIRN_OK) {
            error_prefix(reader->error, "requests[%zu]", i);
            return status;
        }
    }
    return CAIRN_OK;
}

static enum cairn_status add_object(struct trace_reader *reader, json_t *object)
{
    const json_t *requests = json_object_get(object, "requests");
    enum cairn_status status = read_stated_block(reader, object);
    if (status != CAIRN_OK)
        return status;
    if (json_is_array(requests)) {
        const char *id_scope = json_string_value(json_object_get(object, "hash_id_scope"));
        bool is_global = id_scope && strcasecmp(id_scope, "global") == 0;
        uint64_t number = ++reader->conversations;
        return add_agent(
            reader, requests,
            (struct request_scope){.length_name = "in",
                                   .id_seed = is_global ? 0 : XXH3_64bits(&number, sizeof number)});
    }
    if ((status = check_name(object, "input_length", reader->error)) == CAIRN_OK &&
        (status = check_name(object, "hash_ids", reader->error)) == CAIRN_OK)
        status = add_request(reader, object, (struct request_scope){.length_name = "input_length"});
    return status;
}

/* Conversations run side by side, so the first requests may be in the last of them. */
static bool wants_more(const struct trace_reader *reader)
{
    return reader->conversations > 0 ||
           reader->trace->requests.count < reader->source->requests_max;
}

static enum cairn_status add_objects(struct trace_reader *reader, FILE *file)
{
    enum cairn_status status = CAIRN_OK;
    reader->stream = (struct json_stream){.file = file};
    while (status == CAIRN_OK && wants_more(reader)) {
        json_auto_t *object = NULL;
        status = json_stream_next(&reader->stream, &object, reader->error);
        if (!object)
            break;
        status = add_object(reader, object);
    }
    writer_free(&reader->stream.text);
    if (status != CAIRN_OK)
        error_prefix(reader->error, "line %zu", reader->stream.line);
    return status;
}

static enum cairn_status add_file(struct trace_reader *reader, const char *path)
{
    const char *name = path_is_standard(path) ? "standard input" : path;
    if (!(reader->path = text_keep(&reader->trace->paths, name, strlen(name))))
        return FAIL_NO_MEMORY(reader->error);
    FILE *file = file_open(path, reader->error);
    enum cairn_status status = file ? add_objects(reader, file) : CAIRN_SYSTEM_ERROR;
    if (file && file != stdin)
        fclose(file);
    if (status != CAIRN_OK)
        error_prefix(reader->error, "%s", name);
    return status;
}

/* It takes trace.jsonl.gz too, which must not be passed over in silence. */
static int is_trace_file(const struct dirent *entry)
{
    return entry->d_name[0] != '.' &&
           (strcasestr(entry->d_name, ".json") || strcasestr(entry->d_name, ".ndjson"));
}

static enum cairn_status add_path(struct trace_reader *reader, const char *path)
{
    char expanded[PATH_MAX];
    struct dirent **entries;
    int count =
        path_is_standard(path) || user_path_expand(path, expanded, reader->error) != CAIRN_OK
            ? -1
            : scandir(expanded, &entries, is_trace_file, versionsort);
    if (count < 0)
        return add_file(reader, path);
    enum cairn_status status =
        count ? CAIRN_OK
              : FAIL(reader->error, CAIRN_INVALID, "%s: it has no .json or .jsonl files", path);
    for (int i = 0; i < count; i++) {
        char inner[PATH_MAX + sizeof entries[i]->d_name + 1];
        snprintf(inner, sizeof inner, "%s/%s", path, entries[i]->d_name);
        if (status == CAIRN_OK)
            status = add_file(reader, inner);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* Mooncake's size if it fits, or else the one power of two that does, or else 0. */
static uint32_t usual_block(uint32_t least, uint32_t most)
{
    uint32_t power = 1U << (31 - __builtin_clz(most));
    if (least <= MOONCAKE_BLOCK_TOKENS && MOONCAKE_BLOCK_TOKENS <= most)
        return MOONCAKE_BLOCK_TOKENS;
    return power >= least && power / 2 < least ? power : 0;
}

/* Several sizes fit most traces, because a request may leave out its last id. */
static enum cairn_status choose_block(struct trace_reader *reader)
{
    uint32_t least = reader->block_least;
    uint32_t most = reader->block_most;
    uint32_t block = least == most ? least : usual_block(least, most);
    reader->trace->block_tokens = block;
    if (block == 0)
        return FAIL(reader->error, CAIRN_INVALID, AMBIGUITY "; give --block-size",
                    format_block_range(reader).text);
    if (most - least > block / 50)
        fprintf(stderr, "cairn-bench: " AMBIGUITY "; taking %u, unless you give --block-size\n",
                format_block_range(reader).text, block);
    return CAIRN_OK;
}

static int compare_times(const void *left, const void *right)
{
    const struct trace_request *a = left;
    const struct trace_request *b = right;
    if (a->time_s != b->time_s)
        return a->time_s < b->time_s ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

enum cairn_status trace_read(struct trace *trace, const struct trace_source *source,
                             struct error *error)
{
    *trace = (struct trace){0};
    struct trace_reader reader = {.trace = trace,
                                  .source = source,
                                  .error = error,
                                  .block_least = MAX(source->block_tokens, 1),
                                  .block_most =
                                      source->block_tokens ? source->block_tokens : TOKENS_MAX};
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < source->path_count; i++)
        status = add_path(&reader, source->paths[i]);
    if (status != CAIRN_OK)
        return status;
    if (trace->requests.count == 0)
        return FAIL(error, CAIRN_INVALID, "%s: it has no requests", reader.path);
    qsort(trace->requests.items, trace->requests.count, sizeof *trace->requests.items,
          compare_times);
    trace->requests.count = MIN(trace->requests.count, source->requests_max);
    return choose_block(&reader);
}

void trace_free(struct trace *trace)
{
    VECTOR_FREE(&trace->requests);
    VECTOR_FREE(&trace->prefixes);
    text_free_kept(trace->paths);
}

enum cairn_status trace_scale(struct trace *trace, uint32_t copies, uint64_t head_tokens,
                              struct error *error)
{
    head_tokens = round_up(head_tokens, trace->block_tokens);
    if (trace->tokens_max + head_tokens > TOKENS_MAX)
        return FAIL(error, CAIRN_LIMIT, "with the system prompt, a prompt has over %d tokens",
                    TOKENS_MAX);
    if (!VECTOR_RESERVE(&trace->requests, trace->requests.count * copies))
        return FAIL_NO_MEMORY(error);
    trace->head_tokens = (uint32_t)head_tokens;
    trace->tokens_max += trace->head_tokens;
    trace->requests.count *= copies;
    for (size_t i = trace->requests.count; i-- > 0;) {
        struct trace_request request = trace->requests.items[i / copies];
        request.copy = (uint32_t)(i % copies);
        request.tokens += trace->head_tokens;
        trace->requests.items[i] = request;
    }
    return CAIRN_OK;
}

uint32_t trace_chain(const struct trace *trace, const struct trace_request *request,
                     uint32_t unit_tokens, uint64_t *hashes)
{
    uint32_t block = trace->block_tokens;
    uint32_t head_blocks = trace->head_tokens / block;
    const uint64_t *prefixes = trace->prefixes.items + request->first_prefix;
    uint32_t count = (request->tokens - 1) / block * block / unit_tokens;
    for (uint32_t unit = 0; unit < count; unit++) {
        size_t last_block = ((unit + 1) * unit_tokens - 1) / block;
        hashes[unit] =
            last_block < head_blocks
                ? XXH3_64bits(&unit, sizeof unit)
                : XXH3_64bits_withSeed(&prefixes[last_block - head_blocks], sizeof *hashes,
                                       (uint64_t)request->copy << 32 | unit);
    }
    return count;
}
