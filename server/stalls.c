/* Moves old grants to their client's total, and logs when a client stalls and when that ends. */
#include "server/stalls.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/log.h"

#include <inttypes.h>
#include <stdlib.h>

#define GRANTS_PER_CHECK_MAX 1024
/* A check comes a little late, so that one line has all the grants of a client that froze. */
#define LATENESS_SHARE 32

static void log_client(enum log_level level, const struct stalled_client *client, const char *event)
{
    const char *tenant = tenant_info(client->key.tenant)->name;
    const char *name = client->key.name;
    log_at(level, "%s%s%s%s of the tenant %s %s after %" PRIu64 " s", client->key.peer,
           *name ? " (" : "", name, *name ? ")" : "", *tenant ? tenant : DEFAULT_TENANT, event,
           (monotonic_ns() - client->since_ns) / NS_PER_S);
}

static void log_stall(const struct stalled_client *client)
{
    char event[128];
    snprintf(event, sizeof event, "still keeps %s of RAM for puts and %s for gets",
             size_format(client->put_bytes).text, size_format(client->get_bytes).text);
    log_client(LOG_WARNING, client, event);
}

static void count_grant(struct stalls *stalls, const struct watched_grant *grant, bool is_added)
{
    uint64_t one = is_added ? 1 : UINT64_MAX;
    struct stalled_client *client = grant->stalled;
    *(grant->is_put ? &client->put_bytes : &client->get_bytes) += one * grant->bytes;
    client->grant_count += one;
    stalls->bytes += one * grant->bytes;
}

static void stop_running(struct stalls *stalls, struct watched_grant *grant)
{
    TAILQ_REMOVE(&stalls->running, grant, link);
    grant->is_running = false;
}

/* Returns the client if this is its first stalled grant. Without memory the grant goes unseen. */
static struct stalled_client *mark_stalled(struct stalls *stalls, struct watched_grant *grant)
{
    struct stalled_client *added = NULL;
    stop_running(stalls, grant);
    HASH_FIND(by_key, stalls->clients, &grant->client, sizeof grant->client, grant->stalled);
    if (!grant->stalled && (added = malloc(sizeof *added))) {
        *added = (struct stalled_client){.key = grant->client, .since_ns = grant->since_ns};
        HASH_ADD(by_key, stalls->clients, key, sizeof added->key, added);
        if (!HASH_WAS_ADDED(added->by_key)) {
            free(added);
            return NULL;
        }
        grant->stalled = added;
    }
    if (grant->stalled)
        count_grant(stalls, grant, true);
    return added;
}

static void start_timer(struct stalls *stalls, uint64_t now_ns)
{
    const struct watched_grant *oldest = TAILQ_FIRST(&stalls->running);
    stalls->has_timer_pending = oldest != NULL;
    if (!oldest)
        return;
    uint64_t due_ns = oldest->since_ns + stalls->timeout_ns + stalls->timeout_ns / LATENESS_SHARE;
    event_add_ms(stalls->timer, (due_ns - MIN(due_ns, now_ns)) / NS_PER_MS + 1);
}

static void check(struct stalls *stalls, uint64_t now_ns)
{
    const struct stalled_client *first_new = NULL;
    for (unsigned i = 0; i < GRANTS_PER_CHECK_MAX; i++) {
        struct watched_grant *oldest = TAILQ_FIRST(&stalls->running);
        if (!oldest || now_ns - oldest->since_ns < stalls->timeout_ns)
            break;
        const struct stalled_client *added = mark_stalled(stalls, oldest);
        first_new = first_new ? first_new : added;
    }
    for (const struct stalled_client *client = first_new; client; client = client->by_key.next)
        log_stall(client);
}

static void on_timer(evutil_socket_t fd, short what, void *stalls)
{
    (void)fd, (void)what;
    uint64_t now_ns = monotonic_ns();
    check(stalls, now_ns);
    start_timer(stalls, now_ns);
}

bool stalls_open(struct stalls *stalls, struct loop *loop, uint64_t timeout_ms)
{
    *stalls = (struct stalls){.timeout_ns = timeout_ms * NS_PER_MS,
                              .timer = evtimer_new(loop->base, on_timer, stalls)};
    TAILQ_INIT(&stalls->running);
    return stalls->timer != NULL;
}

void stalls_close(struct stalls *stalls)
{
    event_drop(&stalls->timer);
}

void stalls_watch(struct stalls *stalls, struct watched_grant *grant,
                  const struct stalled_key *client, bool is_put, uint64_t bytes)
{
    *grant = (struct watched_grant){.client = *client,
                                    .since_ns = monotonic_ns(),
                                    .bytes = bytes,
                                    .is_put = is_put,
                                    .is_running = true};
    TAILQ_INSERT_TAIL(&stalls->running, grant, link);
    if (!stalls->has_timer_pending)
        start_timer(stalls, grant->since_ns);
}

void stalls_unwatch(struct stalls *stalls, struct watched_grant *grant)
{
    /* The network half may have cut the client off just before the timer was due. */
    if (grant->is_running && grant->since_ns + stalls->timeout_ns <= monotonic_ns())
        check(stalls, monotonic_ns());
    if (grant->is_running)
        stop_running(stalls, grant);
    struct stalled_client *client = grant->stalled;
    if (!client)
        return;
    count_grant(stalls, grant, false);
    if (client->grant_count > 0)
        return;
    log_client(LOG_INFO, client, "keeps no RAM any more");
    HASH_DELETE(by_key, stalls->clients, client);
    free(client);
}
