/* The server's phase and figures. */
#include "server/observe/health.h"

#include "base/clock.h"
#include "base/system.h"
#include "server/observe/systemd.h"

#include <inttypes.h>

#define FETCH_WAIT_MS 2000
#define SAY_READY "READY=1\nSTATUS=Serving"

void health_init(struct health *health)
{
    *health =
        (struct health){.started_at_s = (uint64_t)time(NULL), .mutex = PTHREAD_MUTEX_INITIALIZER};
    cond_init_monotonic(&health->gathered);
}

enum server_phase health_phase(struct health *health)
{
    pthread_mutex_lock(&health->mutex);
    enum server_phase phase = health->phase;
    pthread_mutex_unlock(&health->mutex);
    return phase;
}

void health_note_ready(struct health *health, const struct store_context *store)
{
    pthread_mutex_lock(&health->mutex);
    health->store = store;
    if (health->phase == PHASE_STARTING) {
        health->phase = PHASE_READY;
        notify_manager(SAY_READY);
    }
    pthread_mutex_unlock(&health->mutex);
}

void health_set_token(struct health *health, const struct credential *token)
{
    pthread_mutex_lock(&health->mutex);
    health->token = *token;
    pthread_mutex_unlock(&health->mutex);
}

struct credential health_token(struct health *health)
{
    pthread_mutex_lock(&health->mutex);
    struct credential token = health->token;
    pthread_mutex_unlock(&health->mutex);
    return token;
}

void health_note_reloading(struct health *health)
{
    pthread_mutex_lock(&health->mutex);
    if (health->phase == PHASE_READY)
        notify_manager("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, monotonic_ns() / 1000);
    pthread_mutex_unlock(&health->mutex);
}

void health_note_reloaded(struct health *health, bool has_failed)
{
    pthread_mutex_lock(&health->mutex);
    health->reload_failed = has_failed;
    if (health->phase == PHASE_READY)
        notify_manager(SAY_READY "%s", has_failed ? "; the last reload failed" : "");
    pthread_mutex_unlock(&health->mutex);
}

bool health_note_stopping(struct health *health)
{
    pthread_mutex_lock(&health->mutex);
    bool is_first = health->phase < PHASE_STOPPING;
    if (is_first) {
        health->phase = PHASE_STOPPING;
        notify_manager("STOPPING=1\nSTATUS=Stopping");
    }
    pthread_mutex_unlock(&health->mutex);
    return is_first;
}

void health_note_closing(struct health *health, int exit_status)
{
    pthread_mutex_lock(&health->mutex);
    health->phase = PHASE_CLOSING;
    health->store = NULL;
    health->exit_status = exit_status;
    pthread_cond_signal(&health->gathered);
    pthread_mutex_unlock(&health->mutex);
}

/* On the store thread. */
static void gather(struct task *task)
{
    struct health *health = CONTAINER_OF(task, struct health, gather_task);
    pthread_mutex_lock(&health->mutex);
    if (health->store)
        metrics_gather(health->store, &health->figures);
    if (health->store && health->gathers_tenants)
        tenant_metrics_gather(health->store, &health->tenants);
    health->is_gathering = false;
    pthread_cond_signal(&health->gathered);
    pthread_mutex_unlock(&health->mutex);
}

/* Only the first question to a stuck store thread waits, so the other routes go on answering. */
bool health_fetch_all(struct health *health, struct figures *figures,
                      struct tenant_figures *tenants)
{
    uint64_t deadline_ns = monotonic_ns() + FETCH_WAIT_MS * NS_PER_MS;
    pthread_mutex_lock(&health->mutex);
    if (health->store && !health->is_gathering) {
        health->is_gathering = true;
        health->gathers_tenants = tenants != NULL;
        loop_post(health->store->loop, &health->gather_task, gather);
        loop_wake(health->store->loop);
        while (health->store && health->is_gathering &&
               cond_wait_until(&health->gathered, &health->mutex, deadline_ns))
            continue;
    }
    bool is_fresh = health->store && !health->is_gathering;
    *figures = health->figures;
    figures->reload_failed = health->reload_failed;
    if (tenants)
        *tenants = health->tenants;
    health->tenants = (struct tenant_figures){0};
    health->gathers_tenants = false;
    pthread_mutex_unlock(&health->mutex);
    return is_fresh;
}

bool health_fetch(struct health *health, struct figures *figures)
{
    return health_fetch_all(health, figures, NULL);
}
