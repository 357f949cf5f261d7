/* One client process. Its schedulers share a client, and cancel and repeat themselves. */
#include "tests/stress/stress.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>

#define SCHEDULERS 2
#define SLOTS 3

struct slot {
    struct call call;
    bool is_running;
    enum cairn_status outcome; /* of its last call in the queue */
};

struct scheduler {
    struct cairn_cache *cache;
    uint64_t random;
    struct cairn_queue *queue;
    uint64_t last_id;
    uint64_t late_events;
    uint64_t logged_events;
    struct slot slots[SLOTS];
    pthread_t thread;
};

struct cairn_cache *connect_and_open(struct cairn_client **client)
{
    struct cairn_config config = {sizeof config, run->connect_flags, PATIENCE_MS, 2};
    struct cairn_cache *cache;
    REQUIRE(cairn_connect(run->address, &config, client) == CAIRN_OK);
    REQUIRE(cairn_open(*client, LAYOUT, NULL, 0, NULL, &cache) == CAIRN_OK);
    return cache;
}

static long long take_field(char *json, const char *name)
{
    json_t *report = json_loads(json, 0, NULL);
    json_t *field = json_object_get(report, name);
    REQUIRE(json_is_integer(field));
    long long value = json_integer_value(field);
    json_decref(report);
    cairn_free(json);
    return value;
}

long long on_server(struct cairn_client *client, const char *name)
{
    char *json;
    REQUIRE(cairn_server_status(client, NULL, &json) == CAIRN_OK);
    return take_field(json, name);
}

long long in_use(struct cairn_client *client, const char *name)
{
    char *json;
    REQUIRE(cairn_client_status(client, &json) == CAIRN_OK);
    return take_field(json, name);
}

static void count_line(void *context, uint64_t id, const char *text)
{
    (void)id, (void)text;
    ((struct scheduler *)context)->logged_events++;
}

static void expect_either(struct scheduler *scheduler, enum cairn_status status,
                          enum cairn_status in_time)
{
    REQUIRE(status == in_time || status == CAIRN_LATE);
    scheduler->late_events += status == CAIRN_LATE;
    run->events[EVENT_late] += status == CAIRN_LATE;
    run->events[EVENT_repeated] += status == CAIRN_REPEATED;
}

static enum cairn_status outcome_of(const struct scheduler *scheduler, const struct slot *slot)
{
    struct cairn_completion completion;
    REQUIRE(cairn_queue_poll(scheduler->queue, slot->call.options.id, 0, &completion) == CAIRN_OK);
    return completion.status;
}

static void end_slot(struct scheduler *scheduler, struct slot *slot)
{
    slot->is_running = false;
    slot->outcome = outcome_of(scheduler, slot);
    call_end(&slot->call, scheduler->cache, slot->outcome);
}

static bool collect(struct scheduler *scheduler, int32_t timeout_ms)
{
    struct cairn_completion completion;
    if (cairn_queue_next(scheduler->queue, timeout_ms, &completion) != CAIRN_OK)
        return false;
    struct slot *slot = &scheduler->slots[completion.id % SLOTS];
    REQUIRE(slot->is_running && slot->call.options.id == completion.id);
    end_slot(scheduler, slot);
    REQUIRE(slot->outcome == completion.status);
    return true;
}

static void start_call(struct scheduler *scheduler, struct slot *slot)
{
    struct call *call = &slot->call;
    if (call->options.id != 0 && random_below(&scheduler->random, 4) == 0) {
        expect_either(scheduler, call_announce(call, scheduler->cache), CAIRN_LATE);
        REQUIRE(outcome_of(scheduler, slot) == slot->outcome);
    }
    call_check_idle(call);
    call_invent(call, &scheduler->random);
    if (random_below(&scheduler->random, 8) == 0) {
        call_end(call, scheduler->cache, call_announce(call, scheduler->cache));
        return;
    }
    call->options.queue = scheduler->queue;
    call->options.id = ++scheduler->last_id * SLOTS + (uint64_t)(slot - scheduler->slots);
    REQUIRE(call_announce(call, scheduler->cache) == CAIRN_PENDING);
    slot->is_running = true;
}

static void disturb_call(struct scheduler *scheduler, struct slot *slot)
{
    uint64_t id = slot->call.options.id;
    switch (random_below(&scheduler->random, 12)) {
    case 0:
        expect_either(scheduler, cairn_queue_cancel(scheduler->queue, id), CAIRN_OK);
        break;
    case 1:
        expect_either(scheduler, cairn_queue_abandon(scheduler->queue, id), CAIRN_LATE);
        run->events[EVENT_abandoned]++;
        end_slot(scheduler, slot);
        break;
    case 2:
    case 3:
        expect_either(scheduler, call_announce(&slot->call, scheduler->cache), CAIRN_REPEATED);
        break;
    default:
        collect(scheduler, 1 << random_below(&scheduler->random, 9));
    }
}

static void *schedule(void *argument)
{
    struct scheduler *scheduler = argument;
    REQUIRE(cairn_queue_create(&scheduler->queue) == CAIRN_OK);
    cairn_queue_set_log(scheduler->queue, count_line, scheduler);
    while (!run->is_over) {
        struct slot *slot = &scheduler->slots[random_below(&scheduler->random, SLOTS)];
        (slot->is_running ? disturb_call : start_call)(scheduler, slot);
    }
    for (size_t i = 0; i < SLOTS; i++) {
        while (scheduler->slots[i].is_running)
            REQUIRE(collect(scheduler, PATIENCE_MS));
    }
    struct cairn_queue_counts counts;
    cairn_queue_count(scheduler->queue, &counts);
    REQUIRE(counts.running == 0 && counts.completed == 0);
    REQUIRE(counts.late_events == scheduler->late_events);
    REQUIRE(counts.late_events == scheduler->logged_events);
    cairn_queue_destroy(scheduler->queue);
    return NULL;
}

void engine_run(uint64_t seed)
{
    struct cairn_client *client;
    struct cairn_cache *cache = connect_and_open(&client);
    struct scheduler schedulers[SCHEDULERS];
    uint8_t *memory = calloc(SCHEDULERS * SLOTS, CALL_BYTES_MAX);
    /* Only the first slot's memory is registered. */
    REQUIRE(memory && cairn_register(client, memory, CALL_BYTES_MAX) == CAIRN_OK);
    for (size_t i = 0; i < SCHEDULERS; i++) {
        schedulers[i] = (struct scheduler){cache, seed * SCHEDULERS + i};
        for (size_t k = 0; k < SLOTS; k++)
            schedulers[i].slots[k].call.memory = memory + (i * SLOTS + k) * CALL_BYTES_MAX;
        REQUIRE(pthread_create(&schedulers[i].thread, NULL, schedule, &schedulers[i]) == 0);
    }
    for (size_t i = 0; i < SCHEDULERS; i++)
        pthread_join(schedulers[i].thread, NULL);
    REQUIRE(cairn_unregister(client, memory) == CAIRN_OK);
    REQUIRE(in_use(client, "busy_links") == 0);
    REQUIRE(in_use(client, "waiting_calls") == 0);
    REQUIRE(in_use(client, "exposures") == 0);
    REQUIRE(in_use(client, "registrations") == 0);
    cairn_close(client);
    for (size_t i = 0; i < SCHEDULERS * SLOTS; i++)
        call_check_idle(&schedulers[i / SLOTS].slots[i % SLOTS].call);
    free(memory);
}
