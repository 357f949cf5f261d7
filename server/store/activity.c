/* Who asks how much of the server, and how long the answers take. */
#include "server/store/activity.h"

#include "base/clock.h"

#include <stdio.h>
#include <stdlib.h>

const char *const TIMED_OP_NAMES[TIMED_OPS] = {"lookup", "exists", "get", "put", "flush"};

/* 1, 2.5 and 5 times a power of ten */
#define DECADE(ns) UINT64_C(ns), UINT64_C(ns) * 5 / 2, UINT64_C(ns) * 5

const uint64_t LATENCY_BOUNDS_NS[LATENCY_BOUNDS] = {5000,
                                                    DECADE(10000),
                                                    DECADE(100000),
                                                    DECADE(1000000),
                                                    DECADE(10000000),
                                                    DECADE(100000000),
                                                    DECADE(1000000000),
                                                    10 * NS_PER_S};

void activity_init(struct activity *activity)
{
    *activity = (struct activity){0};
    TAILQ_INIT(&activity->recent);
}

void activity_free(struct activity *activity)
{
    HASH_FREE_ALL(by_tenant, activity->tenants, free);
}

struct tenant_activity *activity_find(const struct activity *activity, const struct tenant *tenant)
{
    struct tenant_activity *found;
    HASH_FIND(by_tenant, activity->tenants, &tenant, sizeof(void *), found);
    return found;
}

static struct tenant_activity *activity_of(struct activity *activity, const struct tenant *tenant)
{
    struct tenant_activity *found = activity_find(activity, tenant);
    if (found || !(found = calloc(1, sizeof *found)))
        return found;
    found->tenant = tenant;
    HASH_ADD(by_tenant, activity->tenants, tenant, sizeof(void *), found);
    if (HASH_WAS_ADDED(found->by_tenant))
        return found;
    free(found);
    return NULL;
}

static struct client_activity *add_client(struct activity *activity, const struct client_key *key)
{
    struct client_activity *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct client_activity){.key = *key, .since_ns = monotonic_ns()};
    HASH_ADD(by_key, activity->clients, key, sizeof *key, client);
    if (!HASH_WAS_ADDED(client->by_key)) {
        free(client);
        return NULL;
    }
    TAILQ_INSERT_HEAD(&activity->recent, client, link);
    key->tenant->client_count++;
    return client;
}

struct client_activity *activity_join(struct activity *activity, const struct tenant *tenant,
                                      const char *peer, const char *name)
{
    struct client_key key = {.tenant = activity_of(activity, tenant)};
    if (!key.tenant)
        return NULL;
    snprintf(key.peer, sizeof key.peer, "%s", peer);
    snprintf(key.name, sizeof key.name, "%s", name);
    struct client_activity *client;
    HASH_FIND(by_key, activity->clients, &key, sizeof key, client);
    if (client || (client = add_client(activity, &key)))
        client->connections++;
    return client;
}

void activity_leave(struct activity *activity, struct client_activity *client)
{
    if (!client || --client->connections > 0)
        return;
    client->key.tenant->client_count--;
    TAILQ_REMOVE(&activity->recent, client, link);
    HASH_DELETE(by_key, activity->clients, client);
    free(client);
}

void activity_note(struct activity *activity, struct client_activity *client, enum timed_op timed,
                   uint64_t arrived_ns)
{
    if (timed == TIMED_NEVER)
        return;
    uint64_t ns = monotonic_ns() - arrived_ns;
    size_t bucket = 0;
    while (bucket < LATENCY_BOUNDS && ns > LATENCY_BOUNDS_NS[bucket])
        bucket++;
    struct latencies *both[] = {&activity->latencies, &client->key.tenant->latencies};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        both[i]->of[timed].counts[bucket]++;
        both[i]->of[timed].sum_ns += ns;
    }
    client->requests++;
    TAILQ_REMOVE(&activity->recent, client, link);
    TAILQ_INSERT_HEAD(&activity->recent, client, link);
}

void activity_note_lookup(struct client_activity *client, uint64_t asked_tokens,
                          uint64_t hit_tokens)
{
    struct tenant_activity *tenant = client->key.tenant;
    tenant->lookups++;
    tenant->lookup_tokens += asked_tokens;
    tenant->hit_tokens += hit_tokens;
}

void activity_note_moved(struct client_activity *client, bool is_put, uint64_t objects,
                         uint64_t bytes)
{
    struct tenant_activity *tenant = client->key.tenant;
    *(is_put ? &tenant->puts : &tenant->gets) += objects;
    *(is_put ? &tenant->put_bytes : &tenant->get_bytes) += bytes;
    *(is_put ? &client->put_bytes : &client->get_bytes) += bytes;
}
