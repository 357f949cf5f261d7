/* How the server is doing: its phase, and the store's figures. It tells systemd of each phase. */
#ifndef CAIRN_SERVER_OBSERVE_HEALTH_H
#define CAIRN_SERVER_OBSERVE_HEALTH_H

#include "server/observe/metrics.h"

/* In this order, though a signal can skip PHASE_READY. */
enum server_phase { PHASE_STARTING, PHASE_READY, PHASE_STOPPING, PHASE_CLOSING };

struct health {
    uint64_t started_at_s;
    struct task gather_task;

    pthread_mutex_t mutex; /* for the rest, and so that systemd hears of phases in their order */
    pthread_cond_t gathered;
    enum server_phase phase;
    const struct store_context *store; /* NULL while it cannot be asked */
    bool reload_failed;
    int exit_status;
    bool is_gathering;
    struct figures figures;
    bool gathers_tenants;
    struct tenant_figures tenants;
    struct credential token; /* for /metrics; an id of 0: there is none, or not yet */
};

void health_init(struct health *health);
enum server_phase health_phase(struct health *health);

/* On the main thread: */
void health_note_ready(struct health *health, const struct store_context *store);
void health_set_token(struct health *health, const struct credential *token);
void health_note_reloading(struct health *health);
void health_note_reloaded(struct health *health, bool has_failed);
/* The store is about to be closed, and the process will exit with this status. */
void health_note_closing(struct health *health, int exit_status);

/* On the supervisor's thread. The first is false if the server was stopping already. */
bool health_note_stopping(struct health *health);
/* Asks the store thread. False if there is no store, or it does not answer soon. */
bool health_fetch(struct health *health, struct figures *figures);
/* Likewise, with the tenants' figures, which are for tenant_figures_free() in any case. */
bool health_fetch_all(struct health *health, struct figures *figures,
                      struct tenant_figures *tenants);
struct credential health_token(struct health *health);

#endif
