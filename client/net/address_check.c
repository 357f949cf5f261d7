/* Samples an address: a round resolves it, and greets the server at each of its endpoints. The
 * samples are taken one after the other, so that their order is the order of events. */
#include "client/net/address_check.h"

#include "base/clock.h"
#include "base/system.h"

/* A balancer that picks one of two servers at random passes this many rounds once in 4,096. */
#define QUIET_ROUNDS 12
#define QUIET_ROUNDS_TO_RESUME (2 * QUIET_ROUNDS)
/* One return is a replacement that was rolled back. */
#define RETURNS_TO_REFUSE 2
/* No server restarts so often within one check. */
#define CHANGES_TO_REFUSE 4
#define CHECK_MS 1000
#define SAMPLE_MS 300
#define PERIOD_MS_MIN 500
#define PERIOD_MS_MAX 30000

/* One check. */
struct sampling {
    struct address_check *check;
    const struct dialer *dialer;
    const struct call *call;
    uint64_t deadline_ns;
    uint64_t boot_id; /* of the last server that it has reached, or 0 */
    unsigned change_count;
    struct endpoint_set failed;
};

static bool set_has(const struct endpoint_set *set, uint64_t digest)
{
    bool found = false;
    for (size_t i = 0; i < set->count; i++)
        found |= set->digests[i] == digest;
    return found;
}

static void set_add(struct endpoint_set *set, uint64_t digest)
{
    if (set->count < COUNT_OF(set->digests) && !set_has(set, digest))
        set->digests[set->count++] = digest;
}

static void note_change(struct sampling *sampling, uint64_t boot_id)
{
    struct address_check *check = sampling->check;
    bool is_return = false;
    for (size_t i = 0; i < EARLIER_BOOT_IDS_MAX; i++)
        is_return |= check->earlier_boot_ids[i] == boot_id;
    check->earlier_boot_ids[check->change_count++ % EARLIER_BOOT_IDS_MAX] = check->boot_id;
    check->quiet_rounds = 0;
    check->direct.count = 0;
    sampling->change_count++;
    if ((is_return && ++check->return_count >= RETURNS_TO_REFUSE) ||
        sampling->change_count >= CHANGES_TO_REFUSE)
        check->refused = check->address;
}

static void note_sample(struct sampling *sampling, const struct client_connection *conn)
{
    struct address_check *check = sampling->check;
    if (check->boot_id != 0 && check->boot_id != conn->server.boot_id)
        note_change(sampling, conn->server.boot_id);
    sampling->boot_id = check->boot_id = conn->server.boot_id;
    if (conn->server.reached_at == endpoint_digest(&conn->endpoint))
        set_add(&check->direct, conn->server.reached_at);
}

static void sample(struct sampling *sampling, const struct endpoint *endpoint)
{
    const struct address_check *check = sampling->check;
    uint64_t digest = endpoint_digest(endpoint);
    if (set_has(&sampling->failed, digest) || (!check->refused && set_has(&check->direct, digest)))
        return;
    struct call call = {.is_shut_down = sampling->call->is_shut_down,
                        .parent = sampling->call,
                        .deadline_ns =
                            MIN(sampling->deadline_ns, monotonic_ns() + SAMPLE_MS * NS_PER_MS)};
    struct client_connection *conn;
    if (dial_endpoint(sampling->dialer, check->address, endpoint, &call, &conn) != CAIRN_OK) {
        set_add(&sampling->failed, digest);
        return;
    }
    note_sample(sampling, conn);
    connection_close(conn);
}

/* False if there is no use in another. */
static bool run_round(struct sampling *sampling)
{
    struct address_check *check = sampling->check;
    struct endpoint endpoints[ENDPOINTS_MAX];
    size_t count;
    if (monotonic_ns() >= sampling->deadline_ns || call_is_cancelled(sampling->call) ||
        address_resolve(check->address, sampling->deadline_ns, endpoints, &count,
                        &(struct error){{0}}) != CAIRN_OK)
        return false;
    check->quiet_rounds++;
    for (size_t i = 0; i < count; i++)
        sample(sampling, &endpoints[i]);
    return !(check->refused && sampling->change_count > 0);
}

/* Runs at least so many rounds, and more after a change. Gives `is_taken` up. */
static void run_check(struct sampling *sampling, unsigned rounds)
{
    struct address_check *check = sampling->check;
    uint64_t now_ns = monotonic_ns();
    sampling->deadline_ns =
        MIN(now_ns + CHECK_MS * NS_PER_MS, now_ns / 2 + sampling->call->deadline_ns / 2);
    for (unsigned done = 0; done < rounds || check->quiet_rounds < QUIET_ROUNDS; done++) {
        if (!run_round(sampling))
            break;
    }
    if (check->quiet_rounds >= QUIET_ROUNDS_TO_RESUME)
        check->refused = NULL;
    check->period_ms = check->refused || sampling->change_count > 0
                           ? PERIOD_MS_MIN
                           : MIN(MAX(2 * check->period_ms, PERIOD_MS_MIN), PERIOD_MS_MAX);
    check->next_check_ns = monotonic_ns() + check->period_ms * NS_PER_MS;
    if (sampling->boot_id != 0)
        check->checked_boot_id = sampling->boot_id;
    check->is_taken = false;
}

/* A member that has joined by etcd is known by its id instead. */
bool address_check_is_settled(const struct address_check *check, const struct dialer *dialer,
                              const struct client_connection *conn)
{
    return conn->address->scheme == SCHEME_UNIX || dialer->member_id != 0 ||
           conn->server.boot_id == check->checked_boot_id;
}

/* Only the first connection counts as a sample. A later one may have been overtaken. Its server
 * still settles the check if no sample succeeds, or every new connection would start another. */
static void check_new_server(struct sampling *sampling, const struct client_connection *conn)
{
    struct address_check *check = sampling->check;
    check->address = conn->address;
    check->direct.count = 0;
    sampling->boot_id = conn->server.boot_id;
    if (check->boot_id == 0)
        note_sample(sampling, conn);
    run_check(sampling, QUIET_ROUNDS);
}

enum cairn_status address_check_verdict(const struct address_check *check, struct error *error)
{
    const struct address *address = check->refused;
    if (!address)
        return CAIRN_OK;
    const char *prefix = address->scheme == SCHEME_TLS    ? "dns+tls"
                         : address->scheme == SCHEME_RDMA ? "dns+rdma"
                                                          : "dns";
    return FAIL(error, CAIRN_UNAVAILABLE,
                "%s leads to several different servers, so most lookups would miss; use them as a "
                "cluster, with %s://NAME:PORT for a name that has all their own addresses (in "
                "Kubernetes, a headless Service), or with a list of those addresses",
                address->text, prefix);
}

enum cairn_status address_check_connection(struct address_check *check, const struct dialer *dialer,
                                           const struct client_connection *conn, struct call *call)
{
    while (!check->refused && !address_check_is_settled(check, dialer, conn)) {
        if (!atomic_exchange(&check->is_taken, true)) {
            check_new_server(&(struct sampling){.check = check, .dialer = dialer, .call = call},
                             conn);
            break;
        }
        sleep_ms(1);
        if (call_check(call) != CAIRN_OK)
            return call_state(call);
    }
    return address_check_verdict(check, &call->error);
}

/* A client has many members, so it watches the address of one only while that is refused. */
void address_check_again(struct address_check *check, const struct dialer *dialer,
                         const struct client_connection *conn, const struct call *call)
{
    struct sampling sampling = {.check = check, .dialer = dialer, .call = call};
    if (atomic_exchange(&check->is_taken, true))
        return;
    bool is_due = check->address && monotonic_ns() >= check->next_check_ns;
    if (is_due && check->refused)
        run_check(&sampling, QUIET_ROUNDS);
    else if (!check->refused && conn && !address_check_is_settled(check, dialer, conn))
        check_new_server(&sampling, conn);
    else if (is_due && conn && !dialer->is_member)
        run_check(&sampling, 1);
    else
        check->is_taken = false;
}
