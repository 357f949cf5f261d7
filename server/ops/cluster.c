/* What the clients of a cluster ask each server: SURVEY, HOT_FORKS, ASSIGN, and its peers. It needs
 * no etcd.
 */
#include "base/clock.h"
#include "cluster/placement/arbiter.h"
#include "cluster/placement/choose_server.h"
#include "server/cluster/peers.h"
#include "server/cluster/tenant_forks.h"
#include "server/ops/lookups.h"
#include "server/ops/replies.h"

#include <math.h>

#define LOAD_HALF_LIFE_S 300

/* Taken from the counters when it is asked for, so that gets and puts do nothing for it. */
static uint64_t update_load(struct placement_state *placement, const struct store *store)
{
    struct store_stats stats = store_stats(store);
    uint64_t moved_bytes = load_of_traffic(stats.get_bytes, stats.put_bytes);
    uint64_t now_ns = monotonic_ns();
    double half_lives = (double)(now_ns - placement->counted_ns) / NS_PER_S / LOAD_HALF_LIFE_S;
    placement->load_bytes += (double)(moved_bytes - placement->counted_bytes);
    placement->load_bytes *= exp2(-half_lives);
    placement->counted_bytes = moved_bytes;
    placement->counted_ns = now_ns;
    return (uint64_t)placement->load_bytes;
}

static void reply_with_forks(struct store_command *command, const struct hot_forks *news)
{
    struct store_session *session = command->session;
    struct hot_forks forks = tenant_forks_exchange(
        &session->context->placement.forks, session->caller.tenant_name,
        keyspace_info(command->keyspace)->layout, &command->body->chain, news);
    struct slice bytes = hot_forks_bytes(&forks);
    write_u32(command->reply, (uint32_t)bytes.bytes);
    write_raw(command->reply, bytes.data, bytes.bytes);
}

static void reply_to_survey(struct store_command *command, struct lookup *lookup,
                            const struct known_prefix *known_prefix)
{
    struct store_context *context = command->session->context;
    struct survey_reply reply = {.known_prefix = *known_prefix,
                                 .load_bytes = update_load(&context->placement, command->store),
                                 .capacity_bytes = server_capacity_bytes(context->info),
                                 .sequence = store_sequence(command->store),
                                 .newest_join = context->placement.newest_join};
    if (peers_own_state(context->peers) != MEMBER_SERVING)
        reply.load_bytes = LOAD_OF_DRAINING;
    reply_with_lookup(command, lookup);
    write_survey_reply(command->reply, &reply);
    struct hot_forks detected = hot_forks_detect(known_prefix);
    if (command->body->flags & SURVEY_FLAG_HOT_FORKS)
        reply_with_forks(command, &detected);
}

static enum cairn_status run_survey(struct store_command *command)
{
    struct placement_state *placement = &command->session->context->placement;
    /* A join can make others' deletes fail, so only a client that may write is believed. */
    if (command->session->caller.role >= ROLE_WRITE)
        placement->newest_join = MAX(placement->newest_join, command->body->newest_join);
    return lookups_run(command, true, reply_to_survey);
}

static enum cairn_status run_hot_forks(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct hot_forks news;
    if (!hot_forks_parse(&news, body->hot_forks, keyspace_info(command->keyspace)->layout,
                         &body->chain))
        return FAIL(&command->error, CAIRN_INVALID,
                    "the hot forks must be at most %d boundaries of the chain", CHAIN_FORKS_MAX);
    if (news.count > 0 && command->session->caller.role < ROLE_WRITE)
        return FAIL(&command->error, CAIRN_DENIED, "to report hot forks needs the role write");
    reply_with_forks(command, &news);
    return CAIRN_OK;
}

/* Answers with the id of the member that is to hold the prompt. */
static enum cairn_status run_assign(struct store_command *command)
{
    const struct request_body *body = command->body;
    struct placement_state *placement = &command->session->context->placement;
    struct proposal proposal = {.space = keyspace_info(command->keyspace)->id,
                                .new_part = body->chain,
                                .acceptable = body->member_ids,
                                .home = body->member_id,
                                .now_ns = monotonic_ns()};
    if (!placement->assignments)
        placement->assignments = assignments_create();
    write_u64(command->reply, placement->assignments
                                  ? assignments_settle(placement->assignments, &proposal)
                                  : body->member_id);
    return CAIRN_OK;
}

static enum cairn_status run_peers(struct store_command *command)
{
    const struct store_session *session = command->session;
    return peers_describe(session->context->peers, session->caller.tenant_name,
                          session->caller.role >= ROLE_WRITE, command->reply, &command->error);
}

/* The state of RECORD_PEERS and FORGET_PEERS is the parsed struct peer_list. */
static enum cairn_status parse_news(struct request *request, struct error *error)
{
    if (peer_list_parse(request->state, request->body.peers))
        return CAIRN_OK;
    return FAIL(error, CAIRN_INVALID,
                "the peers are malformed, not in the order of their ids, or more than %d",
                PEERS_MAX);
}

static enum cairn_status run_record_peers(struct store_command *command)
{
    struct caller_text sender = caller_format(&command->session->caller);
    struct peer_news news = {.list = command->state,
                             .is_forgetting = command->request->header.op == OP_FORGET_PEERS,
                             .confirms = command->body->flags & PEERS_FLAG_CONFIRM,
                             .tenant = command->session->tenant,
                             .sender = sender.text,
                             .request = command->request,
                             .done = command_finish};
    return peers_record(command->session->context->peers, &news, &command->error);
}

static void cancel_recording(struct store_command *command)
{
    peers_cancel(command->session->context->peers, command->request);
}

static void free_news(void *news)
{
    free(((struct peer_list *)news)->peers);
}

const struct op_handler survey_handler = {.run = run_survey, LOOKUP_STEPS};
const struct op_handler hot_forks_handler = {.run = run_hot_forks};
const struct op_handler assign_handler = {.run = run_assign};
const struct op_handler peers_handler = {.run = run_peers};
const struct op_handler record_peers_handler = {.state_bytes = sizeof(struct peer_list),
                                                .parse = parse_news,
                                                .run = run_record_peers,
                                                .cancel = cancel_recording,
                                                .free_state = free_news};
