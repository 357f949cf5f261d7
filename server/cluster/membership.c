/* A server's place in etcd. */
#include "server/cluster/membership.h"

#include "base/clock.h"
#include "base/system.h"
#include "cluster/registration.h"
#include "server/cluster/member_record.h"
#include "server/log.h"

#include <stdlib.h>

#define HEARTBEAT_MS 1000
#define RETRY_MS 250
#define LEAVE_MS 1000
/* An id that stays taken for this long belongs to a server that lives. */
#define TAKEN_NS_MAX (NS_PER_S * 2 * LEASE_S)

struct membership {
    struct membership_context context;
    struct cluster_url url;
    pthread_t thread;
    bool has_thread;
    _Atomic uint64_t leave_by_ns; /* 0 while it stays */

    /* The thread's, and the main thread's to read once it is settled: */
    struct registration registration;
    bool has_joined;
    bool is_registered;
    bool is_leaving;
    uint64_t taken_since_ns; /* 0 unless its last try found its id taken */
    struct error refusal;    /* if it is settled and has not joined */

    atomic_bool is_settled;

    /* The store thread's: */
    struct task empty;
    uint64_t forgotten_at; /* comes with that task */
    struct flush_waiter emptied;
    bool awaits_commit;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    enum cairn_status emptying; /* under the mutex */
};

static bool must_stop(void *context)
{
    const struct membership *membership = context;
    return membership->is_leaving ? monotonic_ns() > membership->leave_by_ns
                                  : membership->leave_by_ns != 0;
}

static void on_emptied(struct flush_waiter *waiter)
{
    struct membership *membership = CONTAINER_OF(waiter, struct membership, emptied);
    membership->awaits_commit = false;
    if (waiter->status == CAIRN_OK)
        peers_note_emptied(membership->context.peers, membership->forgotten_at);
    pthread_mutex_lock(&membership->mutex);
    membership->emptying = waiter->status;
    pthread_cond_signal(&membership->changed);
    pthread_mutex_unlock(&membership->mutex);
}

static void empty_store(struct task *task)
{
    struct membership *membership = CONTAINER_OF(task, struct membership, empty);
    membership->emptied.done = on_emptied;
    membership->awaits_commit = true;
    store_empty(membership->context.store, NULL, &membership->emptied);
}

static enum cairn_status come_back_empty(struct membership *membership, struct error *error)
{
    log_info("the cluster has forgotten this server, so deletes have passed it by; dropping all "
             "its objects");
    pthread_mutex_lock(&membership->mutex);
    membership->emptying = CAIRN_PENDING;
    membership->forgotten_at = membership->registration.forgotten_at;
    loop_post(membership->context.store_loop, &membership->empty, empty_store);
    while (membership->emptying == CAIRN_PENDING && membership->leave_by_ns == 0)
        pthread_cond_wait(&membership->changed, &membership->mutex);
    enum cairn_status status = membership->emptying;
    pthread_mutex_unlock(&membership->mutex);
    return status == CAIRN_OK
               ? registration_enter(&membership->registration, true, error)
               : FAIL(error, status, "drop its objects: %s", cairn_status_text(status));
}

/* A server that has crashed and come back elsewhere waits for its old lease to end. A second one
 * with the id would hide the first from clients, and so from their deletes. */
static enum cairn_status judge_taken_id(struct membership *membership, struct error *error)
{
    if (membership->taken_since_ns == 0)
        membership->taken_since_ns = monotonic_ns();
    if (membership->has_joined || monotonic_ns() - membership->taken_since_ns < TAKEN_NS_MAX)
        return CAIRN_UNAVAILABLE;
    return FAIL(error, CAIRN_DENIED,
                "a running server has the id %s; if --dir is a copy of its directory, remove the "
                "file MEMBER there",
                member_id_format(membership->registration.record.id).text);
}

static enum cairn_status enter(struct membership *membership, struct error *error)
{
    struct registration *registration = &membership->registration;
    enum cairn_status status = registration_lease(registration, error);
    if (status == CAIRN_OK && registration->record.id == 0)
        status =
            member_record_create(membership->context.info, peers_own_id(membership->context.peers),
                                 etcd_local_ip(registration->etcd), &registration->record, error);
    if (status == CAIRN_OK)
        status = registration_enter(registration, false, error);
    if (status == CAIRN_VOIDED)
        status = come_back_empty(membership, error);
    if (status == CAIRN_AGAIN)
        return judge_taken_id(membership, error);
    membership->taken_since_ns = 0;
    if (status == CAIRN_OK)
        log_info("joined the cluster %s as %s", membership->url.name,
                 member_id_format(registration->record.id).text);
    return status;
}

static enum cairn_status keep_registered(struct membership *membership, struct error *error)
{
    enum cairn_status status = membership->is_registered
                                   ? registration_renew(&membership->registration, error)
                                   : CAIRN_MISS;
    if (status == CAIRN_MISS) {
        status = enter(membership, error);
        membership->is_registered = status == CAIRN_OK;
    }
    return status;
}

/* False when it is time to leave. */
static bool rest(struct membership *membership, uint32_t ms)
{
    uint64_t until_ns = monotonic_ns() + ms * NS_PER_MS;
    pthread_mutex_lock(&membership->mutex);
    while (membership->leave_by_ns == 0 &&
           cond_wait_until(&membership->changed, &membership->mutex, until_ns))
        continue;
    pthread_mutex_unlock(&membership->mutex);
    return membership->leave_by_ns == 0;
}

static bool is_retired(const struct membership *membership)
{
    return peers_own_state(membership->context.peers) == MEMBER_RETIRED;
}

/* The mark has a retired server drop whatever its disk has failed to delete. */
static enum cairn_status leave(struct membership *membership, struct error *error)
{
    struct registration *registration = &membership->registration;
    bool has_disk = membership->context.info->options->directory != NULL;
    enum cairn_status status =
        membership->is_registered ? registration_leave(registration, has_disk, error) : CAIRN_OK;
    if (status == CAIRN_OK && membership->is_registered && has_disk && is_retired(membership))
        status = registration_forget(registration->etcd, &membership->url, registration->record.id,
                                     0, error);
    membership->is_registered &= status != CAIRN_OK;
    return status;
}

static void *stay(void *argument)
{
    struct membership *membership = argument;
    struct error error;
    enum cairn_status status = CAIRN_OK;
    do {
        bool was_failing = status != CAIRN_OK;
        status = (is_retired(membership) ? leave : keep_registered)(membership, &error);
        if (status == CAIRN_CANCELLED)
            break;
        if (!membership->has_joined && status != CAIRN_UNAVAILABLE) {
            membership->has_joined = status == CAIRN_OK;
            membership->refusal = error;
            membership->is_settled = true;
            loop_wake(membership->context.main_loop);
            if (status != CAIRN_OK)
                return NULL;
        } else if (status != CAIRN_OK && !was_failing) {
            log_warning("%s; %s", error.text,
                        membership->has_joined
                            ? "serving on, and trying again"
                            : "trying again, and not serving until it has joined");
        } else if (status == CAIRN_OK && was_failing) {
            log_info("etcd answers again");
        }
    } while (rest(membership, status == CAIRN_OK ? HEARTBEAT_MS : RETRY_MS));
    membership->is_leaving = true;
    if (leave(membership, &error) != CAIRN_OK)
        log_warning("etcd was not told that this server leaves, so it will count as away");
    return NULL;
}

enum cairn_status membership_start(const struct membership_context *context,
                                   struct membership **started, struct error *error)
{
    struct membership *membership = *started = malloc(sizeof *membership);
    if (!membership)
        return FAIL_NO_MEMORY(error);
    *membership = (struct membership){.context = *context,
                                      .registration.url = &membership->url,
                                      .mutex = PTHREAD_MUTEX_INITIALIZER};
    cond_init_monotonic(&membership->changed);
    enum cairn_status status =
        cluster_url_parse(&membership->url, context->info->options->join, error);
    if (status == CAIRN_OK)
        status =
            etcd_open(&membership->url,
                      (struct interrupter){.is_due = must_stop, .context = membership, .fd = -1},
                      &membership->registration.etcd, error);
    if (status != CAIRN_OK)
        return status;
    membership->has_thread = thread_start(&membership->thread, "cairn-member", stay, membership);
    return membership->has_thread ? CAIRN_OK
                                  : FAIL(error, CAIRN_SYSTEM_ERROR, "start a thread: %m");
}

enum cairn_status membership_outcome(const struct membership *membership, uint64_t *member_id,
                                     struct error *error)
{
    if (!membership->is_settled)
        return CAIRN_PENDING;
    *member_id = membership->registration.record.id;
    return membership->has_joined ? CAIRN_OK
                                  : FAIL(error, CAIRN_DENIED, "join the cluster %s: %s",
                                         membership->url.name, membership->refusal.text);
}

static void stop_emptying(void *argument)
{
    struct membership *membership = argument;
    if (membership->awaits_commit)
        store_cancel_wait(membership->context.store, &membership->emptied);
}

void membership_stop(struct membership *membership)
{
    if (!membership)
        return;
    pthread_mutex_lock(&membership->mutex);
    membership->leave_by_ns = monotonic_ns() + LEAVE_MS * NS_PER_MS;
    pthread_cond_signal(&membership->changed);
    pthread_mutex_unlock(&membership->mutex);
    if (membership->has_thread)
        pthread_join(membership->thread, NULL);
    /* This runs after what the thread has posted, which points into the membership. */
    loop_call(membership->context.store_loop, stop_emptying, membership);
    etcd_close(membership->registration.etcd);
    free(membership->url.addresses);
    free(membership);
}
