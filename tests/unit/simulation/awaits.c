/* A call that waits for objects: it must end once they are there, and no sooner. */
#include "tests/unit/simulation/model.h"

static struct awaiter {
    struct request request;
    struct await *await;
    bool has_fired;
    bool has_seen[BLOCKS];
} awaiter;

void note_seen(size_t index)
{
    for (uint32_t i = 0; awaiter.await && i < awaiter.request.batch.count; i++)
        awaiter.has_seen[i] |= key_index(awaiter.request.range, i) == index;
}

static void on_fired(void *context)
{
    (void)context;
    REQUIRE(!awaiter.has_fired);
    awaiter.has_fired = true;
}

void end_await(void)
{
    if (awaiter.await && !awaiter.has_fired)
        store_cancel_await(awaiter.await);
    awaiter = (struct awaiter){0};
}

void begin_await(void)
{
    end_await();
    struct range range = random_range();
    range.bare = true;
    request_init(&awaiter.request, range);
    for (uint32_t i = 0; i < range.count; i++)
        awaiter.has_seen[i] = count_present(key_range(key_index(range, i)));
    awaiter.await = store_await(fixture.store, fixture.keyspace,
                                &(struct await_options){&awaiter.request.batch, .done = on_fired});
    REQUIRE(awaiter.await);
}

void check_await(void)
{
    if (!awaiter.await)
        return;
    uint32_t count = awaiter.request.batch.count;
    /* A drive that works again may bring an object back in any step. */
    for (uint32_t i = 0; i < count; i++)
        awaiter.has_seen[i] |=
            is_on_drives(key_index(awaiter.request.range, i),
                         fake_disk.disk.unavailable_drives & ~fake_disk.broken_drives);
    if (awaiter.has_fired)
        REQUIRE(!memchr(awaiter.has_seen, false, count));
    else if (fixture.wake_ns > fixture.now_ns)
        REQUIRE(count_present(awaiter.request.range) < count);
}
