/* Reads one server's feed of removals. */
#include "client/single/operations.h"
#include "client/single/rpc.h"

enum cairn_status server_read_feed(struct call *call, struct cairn_cache *cache,
                                   struct feed_answer *answer)
{
    struct request_body body = {.id = answer->cursor.feed_id, .cursor = answer->cursor.position};
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, cache, OP_REMOVALS, &body);
    if (status == CAIRN_UNSUPPORTED)
        error_prefix(&call->error, "the server is too old to tell of its removals");
    if (status != CAIRN_OK)
        return status;
    answer->cursor.feed_id = read_u64(&rpc.reply);
    answer->cursor.position = read_u64(&rpc.reply);
    answer->has_lost = read_u8(&rpc.reply) != 0;
    bool has_more = read_u8(&rpc.reply) != 0;
    uint32_t count = read_count(&rpc.reply, REMOVAL_BYTES_MIN, UINT32_MAX);
    bool has_room = VECTOR_RESERVE(&answer->removals, count);
    for (answer->removals.count = 0; has_room && answer->removals.count < count;)
        read_removal(&rpc.reply, &answer->removals.items[answer->removals.count++]);
    uint64_t boot_id = rpc.conn->server.boot_id;
    status = rpc_end(&rpc, call);
    if (status == CAIRN_OK && !has_more && (call->options.flags & CAIRN_NO_WAIT))
        feed_watch_start(&server_of(call)->feed_watches, cache, answer->cursor, boot_id);
    return status == CAIRN_OK && !has_room ? FAIL_NO_MEMORY(&call->error) : status;
}

enum cairn_status server_read_removals(struct call *call, const struct removals_args *args)
{
    struct feed_answer answer = {.cursor = removal_page_cursor(args->previous, 0)};
    bool is_idle = (call->options.flags & CAIRN_NO_WAIT) &&
                   feed_is_idle(&server_of(call)->feed_watches, answer.cursor);
    enum cairn_status status =
        is_idle ? call_check(call) : server_read_feed(call, args->cache, &answer);
    if (status == CAIRN_OK)
        status = removal_page_deliver(args, &answer, 1, &call->error);
    VECTOR_FREE(&answer.removals);
    return status;
}
