/* The order in which the store thread runs a session's requests, with a double for the handler. */
#include "server/cluster/peers.h"
#include "server/store/command.h"
#include "tests/unit/unit.h"

#define REQUESTS 8

static struct loop loop;
static struct request requests[REQUESTS];
static unsigned returned_count;
static unsigned returned_at_stop;

/* A double for server/cluster/peers.c. */
enum member_state peers_own_state(const struct peers *peers)
{
    (void)peers;
    return MEMBER_SERVING;
}

static uint64_t read_no_time(struct clock *clock)
{
    (void)clock;
    return 0;
}

/* As for a long lookup, the first request keeps the others waiting. */
static enum cairn_status run_double(struct store_command *command)
{
    if (command->request != requests)
        return CAIRN_OK;
    session_pause(command->session);
    return CAIRN_PENDING;
}

static void count_return(struct task *task)
{
    ck_assert_ptr_eq(task, &requests[returned_count++].task);
}

static void note_stop(struct task *task)
{
    (void)task;
    returned_at_stop = returned_count;
}

/* The server stops the connections' loops once the store thread has passed their last message. */
static void post_stop(struct task *task)
{
    loop_post(&loop, task, note_stop);
}

static void run_all_tasks(void)
{
    while (!STAILQ_EMPTY(&loop.mailbox) || !STAILQ_EMPTY(&loop.taken))
        loop_turn(&loop);
}

TEST(a_session_that_closes_as_it_resumes_returns_all_its_requests_before_a_stop)
{
    static const struct op_handler HANDLER_DOUBLE = {.run = run_double};
    static const struct operation PING = {.handler = &HANDLER_DOUBLE, .timing = TIMED_NEVER};
    ck_assert(loop_open(&loop));
    struct store_context context = {.loop = &loop};
    struct clock clock = {.monotonic_ns = read_no_time, .unix_s = read_no_time};
    struct store_config config = {.pool_bytes = MIB, .entries_max = 1, .clock = &clock};
    ck_assert_int_eq(store_create(&config, &context.store, &(struct error){0}), CAIRN_OK);
    activity_init(&context.activity);
    struct store_session *session =
        session_open(&context, &(struct caller){.role = ROLE_WRITE, .quota_bytes = NO_QUOTA});
    for (size_t i = 0; i < REQUESTS; i++) {
        requests[i] = (struct request){
            .operation = &PING, .header.op = OP_PING, .origin = &loop, .on_return = count_return};
        session_submit(session, &requests[i]);
    }
    run_all_tasks();
    ck_assert_uint_eq(returned_count, 0);

    struct task stop;
    command_finish(&requests[0], CAIRN_OK, NULL);
    session_resume(session);
    session_close(session);
    loop_post(&loop, &stop, post_stop);
    run_all_tasks();
    ck_assert_uint_eq(returned_at_stop, REQUESTS);
    activity_free(&context.activity);
    loop_close(&loop);
    store_destroy(context.store);
}
