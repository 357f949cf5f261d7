/* One request and its reply. */
#include "client/single/rpc.h"

#define ATTEMPTS_MAX 3
#define SMALL_GET_BYTES_MAX (32 * KIB)

static enum cairn_status open_layout(struct client_connection *conn, struct call *call,
                                     struct cairn_cache *cache)
{
    const struct layout *layout = cache->layout;
    struct request_body body = cache_open_request(cache);
    struct reader reply;
    enum cairn_status status = connection_request(conn, call, OP_OPEN, &body, NULL, &reply);
    if (status != CAIRN_OK)
        return status;
    struct fingerprint fingerprint;
    read_into(&reply, &fingerprint, sizeof fingerprint);
    if (memcmp(&fingerprint, &layout->fingerprint, sizeof fingerprint) != 0)
        reader_fail(&reply);
    status = connection_check_reply(conn, call, &reply);
    if (status == CAIRN_OK)
        cache_set_open_at(cache, conn->server.boot_id, true);
    return status;
}

static enum cairn_status ask(struct rpc *rpc, struct call *call, struct cairn_cache *cache,
                             enum op op, const struct request_body *body, bool was_forgotten)
{
    struct client_connection *conn = rpc->conn;
    enum cairn_status status = CAIRN_OK;
    if (cache && (was_forgotten || !cache_is_open_at(cache, conn->server.boot_id)))
        status = open_layout(conn, call, cache);
    rpc->reply = (struct reader){0};
    if (status != CAIRN_OK || op == OP_OPEN)
        return status;
    conn->may_have_put = op == OP_PUT && conn->transport->is_shared_memory;
    return connection_request(conn, call, op, body, NULL, &rpc->reply);
}

static enum connection_use use_of(const struct call *call, enum op op, const struct batch *batch)
{
    if (op != OP_GET && op != OP_PUT)
        return USE_CONTROL;
    uint64_t chain_bytes = (uint64_t)batch->chain.count * batch->chain.hash_bytes;
    uint64_t most = op == OP_GET ? SMALL_GET_BYTES_MAX : 0;
    if (chain_bytes > SMALL_GET_BYTES_MAX)
        most = chain_bytes;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < batch->count && bytes <= most; i++)
        bytes += batch->entries[i].bytes;
    return most > 0 && bytes <= most && call->gpus == 0 ? USE_STREAM : USE_TRANSFER;
}

static void drop_unknown_fields(struct request_body *body, uint64_t features)
{
    if (!(features & FEATURE_PROMPT_LENGTH))
        body->batch.prompt_hashes = 0;
    if (!(features & FEATURE_EVERY_BOUNDARY))
        body->flags &= ~LOOKUP_FLAG_EVERY_BOUNDARY;
    if (!(features & FEATURE_PLACEMENT))
        body->flags &= ~SURVEY_FLAG_HOT_FORKS;
    if (!(features & FEATURE_TAGS))
        body->flags &= ~PUT_FLAG_ORIGINS;
    if (!(features & FEATURE_NAMES))
        body->engine_request.bytes = 0;
}

/* It takes out of `body` what the server is too old to know, so the caller can see what was asked.
 */
enum cairn_status rpc_start(struct rpc *rpc, struct call *call, struct cairn_cache *cache,
                            enum op op, struct request_body *body)
{
    body = body ? body : &(struct request_body){0};
    if (cache)
        body->fingerprint = cache->layout->fingerprint;
    enum connection_use use = use_of(call, op, &body->batch);
    bool was_forgotten = false;
    for (unsigned attempt = 1;; attempt++) {
        enum cairn_status status = session_take(&server_of(call)->sessions, call, use, &rpc->conn);
        if (status != CAIRN_OK)
            return status;
        drop_unknown_fields(body, rpc->conn->server.features);
        status = ask(rpc, call, cache, op, body, was_forgotten);
        if (status == CAIRN_OK)
            return status;
        bool was_stale = rpc->conn->was_idle && rpc->conn->was_dropped;
        was_forgotten = cache && status == CAIRN_UNKNOWN_LAYOUT;
        if (was_stale)
            session_give_up(rpc->conn);
        if (was_forgotten)
            cache_set_open_at(cache, rpc->conn->server.boot_id, false);
        session_return(rpc->conn);
        /* A server that died during a flush has lost what the next would vouch for. */
        if (attempt == ATTEMPTS_MAX || !(was_forgotten || (was_stale && op != OP_FLUSH)))
            return status;
        call->error.text[0] = '\0';
    }
}

enum cairn_status rpc_end(struct rpc *rpc, struct call *call)
{
    enum cairn_status status = connection_check_reply(rpc->conn, call, &rpc->reply);
    session_return(rpc->conn);
    return status;
}

enum cairn_status rpc_call(struct call *call, struct cairn_cache *cache, enum op op,
                           struct request_body *body)
{
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, cache, op, body);
    return status == CAIRN_OK ? rpc_end(&rpc, call) : status;
}

enum cairn_status rpc_post(struct call *call, enum op op, const struct request_body *body)
{
    struct client_connection *conn;
    enum cairn_status status = session_take(&server_of(call)->sessions, call, USE_CONTROL, &conn);
    if (status != CAIRN_OK)
        return status;
    struct request_body known = *body;
    drop_unknown_fields(&known, conn->server.features);
    status = connection_post(conn, call, op, &known);
    session_return(conn);
    return status;
}
