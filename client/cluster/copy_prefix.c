/*
 * An engine puts only what follows its hit, and the hit may lie on another server. Each rank then
 * copies what the put's server still lacks. It starts with its own shard and skips what has arrived
 * meanwhile, so the ranks share the work without talking to each other.
 */
#include "client/cluster/copy_prefix.h"

#include "client/cluster/admission.h"
#include "client/single/operations.h"

#define BATCH_OBJECTS 1024
#define BUFFER_BYTES (64 * MIB) /* or one object */

struct prefix_copy {
    struct fanout *fanout;
    const struct cairn_chain *chain;
    struct subrequest *source;
    struct subrequest *target;
    size_t count;
    struct cairn_object objects[BATCH_OBJECTS];
    struct cairn_segment segments[BATCH_OBJECTS];
    struct cairn_info infos[BATCH_OBJECTS];
    struct cairn_origin origins[BATCH_OBJECTS]; /* the source's, which the copies keep */
    uint8_t *buffer;
    uint64_t buffer_bytes;
};

static enum cairn_status ask_member(struct call *call, struct subrequest *sub, void *context)
{
    struct transfer_args part = {.request = *(const struct batch_args *)context};
    call->options.hold_ms = 0;
    call->options.flags |= CAIRN_NO_USE;
    for (size_t i = 0; i < part.request.count; i++)
        part.request.objects[i].status = CAIRN_PENDING;
    if (part.request.op == OP_EXISTS || part.request.op == OP_STAT)
        return server_query(call, &part.request);
    call->gpus = 0; /* the copy goes through host memory */
    if (part.request.op == OP_PUT)
        part.start = sub->probe->sequence;
    return server_transfer(call, &part);
}

/* Sends `op` to the member for the first `count` objects of the batch. */
static bool ask(struct prefix_copy *copy, struct subrequest *sub, enum op op, size_t count)
{
    struct batch_args request = {.op = op,
                                 .cache = copy->fanout->cache,
                                 .chain = copy->chain,
                                 .objects = copy->objects,
                                 .count = count,
                                 .infos = copy->infos,
                                 .origins = copy->origins};
    return count == 0 ||
           run_admitted_on(copy->fanout, sub, PATIENCE_FULL, ask_member, &request) == CAIRN_OK;
}

/* Of the first `count`, drops those with another status. Returns how many of them are left. */
static size_t filter(struct prefix_copy *copy, size_t count, enum cairn_status status)
{
    size_t left = 0;
    size_t dropped = 0;
    for (size_t i = 0; i < copy->count; i++) {
        if (i < count && copy->objects[i].status != status) {
            dropped++;
            continue;
        }
        copy->origins[left] = copy->origins[i];
        copy->objects[left++] = copy->objects[i];
    }
    copy->count = left;
    return count - dropped;
}

/* Gives the first objects room in the buffer, and returns their number. 0 without memory. */
static size_t lay_out(struct prefix_copy *copy)
{
    size_t count = 0;
    uint64_t bytes = 0;
    for (; count < copy->count; count++) {
        uint64_t more = copy->objects[count].segments->bytes;
        if (count > 0 && bytes + more > BUFFER_BYTES)
            break;
        bytes += more;
    }
    if (bytes >= copy->buffer_bytes) {
        free(copy->buffer);
        copy->buffer = malloc(bytes + 1);
        copy->buffer_bytes = copy->buffer ? bytes + 1 : 0;
    }
    for (size_t i = 0, at = 0; copy->buffer && i < count; i++) {
        struct cairn_segment *segment = &copy->segments[copy->objects[i].segments - copy->segments];
        segment->address = copy->buffer + at;
        at += segment->bytes;
    }
    return copy->buffer ? count : 0;
}

static bool drop_present(struct prefix_copy *copy)
{
    if (!ask(copy, copy->target, OP_EXISTS, copy->count))
        return false;
    filter(copy, copy->count, CAIRN_MISS);
    return true;
}

/* Copies and empties the batch. False if there is no use in going on. */
static bool copy_batch(struct prefix_copy *copy)
{
    if (!drop_present(copy) || !ask(copy, copy->source, OP_STAT, copy->count))
        return false;
    for (size_t i = 0; i < copy->count; i++) {
        copy->segments[i].bytes = MIN(copy->infos[i].bytes, OBJECT_BYTES_MAX);
        copy->objects[i].segments = &copy->segments[i];
        copy->objects[i].segment_count = 1;
    }
    filter(copy, copy->count, CAIRN_OK);
    while (copy->count > 0) {
        size_t count = lay_out(copy);
        if (count == 0 || !ask(copy, copy->source, OP_GET, count))
            return false;
        count = filter(copy, count, CAIRN_OK);
        if (!ask(copy, copy->target, OP_PUT, count))
            return false;
        filter(copy, count, CAIRN_PENDING);
        if (!drop_present(copy))
            return false;
    }
    return true;
}

static bool copy_shard(struct prefix_copy *copy, const struct run *runs, size_t run_count,
                       uint32_t shard)
{
    for (const struct run *run = runs; run < runs + run_count; run++) {
        const struct group *group = &copy->fanout->cache->layout->groups[run->group];
        for (uint32_t i = 0; shard < group->shards && i < run->count; i++) {
            copy->objects[copy->count++] =
                (struct cairn_object){.group = run->group,
                                      .shard = shard,
                                      .end_token = run->first_token + i * group->block_tokens};
            if (copy->count == BATCH_OBJECTS && !copy_batch(copy))
                return false;
        }
    }
    return copy_batch(copy);
}

static void copy_runs(struct prefix_copy *copy, struct subrequest *source, const struct run *runs,
                      size_t run_count, uint32_t first_shard)
{
    uint32_t shards = 0;
    for (size_t i = 0; i < run_count; i++)
        shards = MAX(shards, copy->fanout->cache->layout->groups[runs[i].group].shards);
    copy->source = source;
    copy->count = 0;
    for (uint32_t i = 0; i < shards; i++) {
        if (!copy_shard(copy, runs, run_count, (first_shard + i) % shards))
            return;
    }
}

static const struct lookup_reply *answer_of(const struct subrequest *sub)
{
    return &sub->probe->lookup;
}

void copy_prefix(struct fanout *fanout, const struct chain_probe *probed, struct subrequest *target,
                 uint32_t first_shard)
{
    struct subrequest *with_blocks = target;
    struct subrequest *with_hit = target;
    for (size_t i = 0; i < probed->states.count; i++) {
        struct subrequest *sub = probed->subs[i];
        if (answer_of(sub)->attention_tokens > answer_of(with_blocks)->attention_tokens)
            with_blocks = sub;
        if (answer_of(sub)->tokens > answer_of(with_hit)->tokens)
            with_hit = sub;
    }
    struct prefix_copy *copy =
        with_blocks != target || with_hit != target ? calloc(1, sizeof *copy) : NULL;
    if (!copy)
        return;
    copy->fanout = fanout;
    copy->chain = probed->states.chain;
    copy->target = target;
    struct run runs[LAYOUT_GROUPS_MAX];
    size_t count = attention_runs(fanout->cache->layout, answer_of(target)->attention_tokens,
                                  answer_of(with_blocks)->attention_tokens, runs);
    copy_runs(copy, with_blocks, runs, count, first_shard);
    if (with_hit != target)
        copy_runs(copy, with_hit, answer_of(with_hit)->runs, answer_of(with_hit)->run_count,
                  first_shard);
    free(copy->buffer);
    free(copy);
}
