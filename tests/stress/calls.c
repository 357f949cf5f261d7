/* Random calls on few keys, whose bytes follow from the key so that any reader can check them. */
#include "tests/stress/stress.h"

#include <stdlib.h>
#include <string.h>

#define PROMPTS 16
#define BLOBS 12
#define BLOCK_TOKENS 16
#define CANARY 0xa5
/* Nobody releases the holds of a killed client, or of a call that was cancelled too late. */
#define HOLD_MS 500
#define OFFSETS 65521

enum group { RECURRENT, ATTENTION, BLOB };

const char LAYOUT[] = "{\"name\":\"stress\",\"unit_tokens\":16,\"groups\":["
                      "{\"kind\":\"recurrent\",\"block_tokens\":16,\"shards\":2,\"bytes\":5000},"
                      "{\"kind\":\"attention\",\"block_tokens\":16,\"bytes\":70001},"
                      "{\"kind\":\"blob\"}]}";

/* Each key's bytes start at an offset of their own. */
static uint8_t contents[BLOB_BYTES_MAX + OFFSETS];
static uint8_t canaries[CALL_BYTES_MAX];

void contents_init(uint64_t seed)
{
    for (size_t i = 0; i < sizeof contents; i++)
        contents[i] = (uint8_t)random_below(&seed, 256);
    memset(canaries, CANARY, sizeof canaries);
}

static const uint8_t *content_of(const struct cairn_object *object)
{
    uint64_t hash;
    memcpy(&hash, object->hash, sizeof hash);
    return contents + ((hash * 3 + object->group) * 2 + object->shard) * 61 % OFFSETS;
}

static size_t bytes_of(const struct cairn_object *object)
{
    return object->segments[0].bytes + object->segments[1].bytes;
}

static void add_object(struct call *call, enum group group, uint32_t shard, uint32_t block,
                       size_t bytes)
{
    struct cairn_segment *segments = call->segments[call->count];
    uint8_t *start = call->memory + call->used_bytes;
    segments[0] = (struct cairn_segment){start, bytes / 3};
    segments[1] = (struct cairn_segment){start + bytes / 3, bytes - bytes / 3};
    call->objects[call->count++] = (struct cairn_object){
        group, shard, (block + 1) * BLOCK_TOKENS, 8, (uint8_t *)&call->hashes[block], segments, 2};
    call->used_bytes += bytes;
}

static void name_prompt(struct call *call, uint32_t prompt)
{
    *call = (struct call){call->memory, .chain = {(uint8_t *)call->hashes, 8, PROMPT_BLOCKS}};
    for (uint32_t block = 0; block < PROMPT_BLOCKS; block++) {
        call->hashes[block] = prompt * PROMPT_BLOCKS + block;
        add_object(call, ATTENTION, 0, block, 70001);
    }
    for (uint32_t shard = 0; shard < 2; shard++)
        add_object(call, RECURRENT, shard, PROMPT_BLOCKS - 1, 5000);
}

static void name_blobs(struct call *call, uint32_t first, uint32_t count)
{
    *call = (struct call){call->memory, .is_blobs = true};
    for (uint32_t i = 0; i < count; i++) {
        uint32_t blob = (first + i) % BLOBS;
        call->hashes[i] = PROMPTS * PROMPT_BLOCKS + blob;
        add_object(call, BLOB, 0, i, blob < 4 ? BLOB_BYTES_MAX - blob : 1U << blob);
    }
}

void call_check_idle(const struct call *call)
{
    REQUIRE(memcmp(call->memory, canaries, call->used_bytes) == 0);
}

void call_invent(struct call *call, uint64_t *random)
{
    static const enum verb VERBS[] = {PUT, PUT, PUT, GET, GET, GET, GET, LOOKUP, HOLD, DELETE};
    enum verb verb = VERBS[random_below(random, COUNT_OF(VERBS))];
    if (verb != LOOKUP && random_below(random, 4) == 0) {
        uint32_t first = random_below(random, BLOBS);
        name_blobs(call, first, 1 + random_below(random, 3));
    } else {
        name_prompt(call, random_below(random, PROMPTS));
    }
    call->verb = verb;
    call->options = (struct cairn_options){sizeof call->options, .hold_ms = HOLD_MS};
    /* From a deadline that nothing meets to one that nearly all do. */
    call->options.timeout_ms = random_below(random, 4) ? 2000 : 1U << random_below(random, 7);
    call->options.wait_ms = random_below(random, 3) ? 0 : 1 + random_below(random, 60);
    call->options.flags = verb == PUT && random_below(random, 2) ? CAIRN_NO_WAIT : 0;
    for (size_t i = 0; verb == PUT && i < call->count; i++) {
        const struct cairn_object *object = &call->objects[i];
        memcpy(object->segments[0].address, content_of(object), bytes_of(object));
    }
}

enum cairn_status call_announce(struct call *call, struct cairn_cache *cache)
{
    if (call->verb == LOOKUP)
        return cairn_lookup(cache, &call->chain, INT64_MAX, &call->options, &call->hit);
    __typeof__(cairn_put) *const functions[] = {
        [PUT] = cairn_put, [GET] = cairn_get, [HOLD] = cairn_exists, [DELETE] = cairn_delete};
    return functions[call->verb](cache, call->is_blobs ? NULL : &call->chain, call->objects,
                                 call->count, &call->options);
}

/* A server that is slow to answer after a timeout counts as unavailable for a moment. */
static bool is_expected(enum cairn_status status)
{
    return status == CAIRN_OK || status == CAIRN_CANCELLED || status == CAIRN_TIMEOUT ||
           status == CAIRN_UNAVAILABLE;
}

static void check_object(const struct call *call, const struct cairn_object *object)
{
    enum cairn_status status = object->status;
    REQUIRE(is_expected(status) || status == CAIRN_FULL ||
            status == (call->verb == PUT ? CAIRN_VOIDED : CAIRN_MISS));
    if (call->verb == PUT || (call->verb == GET && status == CAIRN_OK))
        REQUIRE(memcmp(object->segments[0].address, content_of(object), bytes_of(object)) == 0);
    run->events[EVENT_stored] += call->verb == PUT && object->moved_bytes > 0;
    run->events[EVENT_loaded] += call->verb == GET && status == CAIRN_OK;
}

static void check_hit(struct cairn_hit *hit, struct cairn_cache *cache)
{
    REQUIRE(hit->tokens == 0 || hit->tokens == PROMPT_BLOCKS * BLOCK_TOKENS);
    REQUIRE(hit->object_count == (hit->tokens ? CALL_OBJECTS_MAX : 0));
    run->events[EVENT_hit] += hit->tokens > 0;
    REQUIRE(is_expected(cairn_release_hold(cache, hit->hold, NULL)));
    cairn_free(hit);
}

void call_end(struct call *call, struct cairn_cache *cache, enum cairn_status status)
{
    REQUIRE(is_expected(status));
    for (size_t i = 0; call->verb != LOOKUP && i < call->count; i++)
        check_object(call, &call->objects[i]);
    memset(call->memory, CANARY, call->used_bytes);
    REQUIRE((call->hit != NULL) == (call->verb == LOOKUP && status == CAIRN_OK));
    if (call->hit)
        check_hit(call->hit, cache);
    bool can_wait = call->verb != PUT && call->verb != DELETE;
    run->events[EVENT_waited] += can_wait && call->options.wait_ms > 0 && status == CAIRN_OK;
    run->events[EVENT_cancelled] += status == CAIRN_CANCELLED;
    run->events[EVENT_timed_out] += status == CAIRN_TIMEOUT;
    run->ended_calls++;
}

unsigned check_all_stored(struct cairn_cache *cache)
{
    struct call call = {malloc(CALL_BYTES_MAX)};
    REQUIRE(call.memory);
    unsigned before = run->events[EVENT_loaded];
    for (uint32_t i = 0; i < PROMPTS + BLOBS; i++) {
        if (i < PROMPTS)
            name_prompt(&call, i);
        else
            name_blobs(&call, i - PROMPTS, 1);
        call.verb = GET;
        call.options.struct_bytes = sizeof call.options;
        REQUIRE(call_announce(&call, cache) == CAIRN_OK);
        call_end(&call, cache, CAIRN_OK);
    }
    free(call.memory);
    return run->events[EVENT_loaded] - before;
}
