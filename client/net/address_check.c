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
/* A sample gets the first of these times, or a multiple of what connections have taken. */
#define SAMPLE_MS_MIN 300
#define OPENINGS_PER_SAMPLE 3
#define PERIOD_MS_MIN 500
#define PERIOD_MS_MAX 30000

/* One check. */
struct sampling {
    struct address_check *check;
    const struct dialer *dialer;
    const struct call *call;
    bool is_for_removal;
    uint64_t deadline_ns;
    uint64_t boot_id; /* of the last server that it has reached, or 0 */
    unsigned change_count;
    struct endpoint_set failed; /* which have neither answered nor refused */
    struct error doubt;         /* why the last inconclusive round was so */
};

enum sample_outcome { SAMPLE_ANSWERED, SAMPLE_REFUSED, SAMPLE_FAILED, SAMPLE_OUTCOMES };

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
    check->quiet_rounds = check->conclusive_rounds = 0;
    check->is_undecided = true;
    check->direct.count = 0;
    sampling->change_count++;
    if ((is_return && ++check->return_count >= RETURNS_TO_REFUSE) ||
        sampling->change_count >= CHANGES_TO_REFUSE)
        check->refused = check->address;
}

/* A connection to 0.0.0.0 goes to this host, and the kernel chooses at which address. */
static bool is_direct(const struct client_connection *conn)
{
    struct endpoint target = conn->endpoint;
    if (endpoint_is_wildcard(&target))
        getpeername(conn->fd, &target.any, &target.bytes);
    return conn->server.reached_at == endpoint_digest(&target);
}

bool address_may_hide_servers(const struct dialer *dialer, const struct client_connection *conn)
{
    return conn->address->scheme != SCHEME_UNIX && dialer->member_id == 0 &&
           conn->server.reached_at != 0 && !is_direct(conn);
}

static void note_sample(struct sampling *sampling, const struct client_connection *conn)
{
    struct address_check *check = sampling->check;
    if (check->boot_id != 0 && check->boot_id != conn->server.boot_id)
        note_change(sampling, conn->server.boot_id);
    sampling->boot_id = check->boot_id = conn->server.boot_id;
    check->opening_ms = MAX(check->opening_ms, conn->opening_ms);
    if (is_direct(conn))
        set_add(&check->direct, endpoint_digest(&conn->endpoint));
}

static uint64_t sample_ms(const struct sampling *sampling)
{
    return MAX(sampling->is_for_removal ? SILENCE_MS : SAMPLE_MS_MIN,
               OPENINGS_PER_SAMPLE * sampling->check->opening_ms);
}

static enum sample_outcome sample(struct sampling *sampling, const struct endpoint *endpoint)
{
    const struct address_check *check = sampling->check;
    uint64_t digest = endpoint_digest(endpoint);
    if (set_has(&sampling->failed, digest))
        return SAMPLE_FAILED;
    if (!check->refused && set_has(&check->direct, digest))
        return SAMPLE_ANSWERED;
    struct call call = {.is_shut_down = sampling->call->is_shut_down,
                        .parent = sampling->call,
                        .deadline_ns = MIN(sampling->deadline_ns,
                                           monotonic_ns() + sample_ms(sampling) * NS_PER_MS)};
    struct client_connection *conn;
    enum cairn_status status =
        dial_endpoint(sampling->dialer, check->address, endpoint, &call, &conn);
    if (status == CAIRN_OK) {
        note_sample(sampling, conn);
        connection_close(conn);
        return SAMPLE_ANSWERED;
    }
    if (call.found_nobody || call.found_no_route)
        return SAMPLE_REFUSED;
    char ip[INET6_ADDRSTRLEN];
    ip_format(ip_of(&endpoint->any), ip);
    error_set(&sampling->doubt, "a new connection to %s %s%s", ip,
              status == CAIRN_TIMEOUT ? "was neither answered nor refused" : "failed: ",
              status == CAIRN_TIMEOUT ? "" : call.error.text);
    set_add(&sampling->failed, digest);
    return SAMPLE_FAILED;
}

static bool has_time(const struct sampling *sampling)
{
    return monotonic_ns() < sampling->deadline_ns && !call_is_cancelled(sampling->call);
}

/* False if there is no use in another. */
static bool run_round(struct sampling *sampling)
{
    struct address_check *check = sampling->check;
    struct endpoint endpoints[ENDPOINTS_MAX];
    size_t count;
    if (!has_time(sampling) || address_resolve(check->address, sampling->deadline_ns, endpoints,
                                               &count, &sampling->doubt) != CAIRN_OK)
        return false;
    unsigned changes_before = sampling->change_count;
    unsigned outcomes[SAMPLE_OUTCOMES] = {0};
    for (size_t i = 0; i < count; i++)
        outcomes[sample(sampling, &endpoints[i])]++;
    bool is_quiet = outcomes[SAMPLE_ANSWERED] > 0 && sampling->change_count == changes_before;
    bool is_conclusive = outcomes[SAMPLE_ANSWERED] > 0 && outcomes[SAMPLE_FAILED] == 0;
    if (outcomes[SAMPLE_REFUSED] == count)
        error_set(&sampling->doubt, "a new connection was refused");
    check->quiet_rounds += is_quiet;
    /* A sample that the check's own end has cut short says nothing of the address. */
    if (is_conclusive)
        check->conclusive_rounds += is_quiet;
    else if (has_time(sampling))
        check->conclusive_rounds = 0;
    return (sampling->is_for_removal ? is_conclusive : outcomes[SAMPLE_ANSWERED] > 0) &&
           !(check->refused && sampling->change_count > 0);
}

/* An endpoint that has failed is not tried again, so only a later check can decide. */
static bool needs_more_rounds(const struct sampling *sampling)
{
    const struct address_check *check = sampling->check;
    return (sampling->failed.count > 0 ? check->quiet_rounds : check->conclusive_rounds) <
           QUIET_ROUNDS;
}

/* Runs at least so many rounds, and more after a change. Gives `is_taken` up. */
static void run_check(struct sampling *sampling, unsigned rounds)
{
    struct address_check *check = sampling->check;
    unsigned conclusive_before = check->conclusive_rounds;
    for (unsigned done = 0; done < rounds || needs_more_rounds(sampling); done++) {
        if (!run_round(sampling))
            break;
    }
    if (check->quiet_rounds >= QUIET_ROUNDS_TO_RESUME)
        check->refused = NULL;
    check->is_undecided = check->conclusive_rounds < QUIET_ROUNDS;
    bool is_deciding = check->is_undecided && check->conclusive_rounds > conclusive_before;
    check->period_ms = check->refused || sampling->change_count > 0 || is_deciding
                           ? PERIOD_MS_MIN
                           : MIN(MAX(2 * check->period_ms, PERIOD_MS_MIN), PERIOD_MS_MAX);
    check->next_check_ns = monotonic_ns() + check->period_ms * NS_PER_MS;
    if (sampling->boot_id != 0)
        check->checked_boot_id = sampling->boot_id;
    check->is_taken = false;
}

/* The end of a check that must leave the call time for its own work. */
static uint64_t brief_deadline_ns(const struct call *call)
{
    uint64_t now_ns = monotonic_ns();
    return MIN(now_ns + CHECK_MS * NS_PER_MS, now_ns / 2 + call->deadline_ns / 2);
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
    check->is_undecided = true;
    check->conclusive_rounds = 0;
    check->direct.count = 0;
    check->opening_ms = conn->opening_ms;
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
            check_new_server(&(struct sampling){.check = check,
                                                .dialer = dialer,
                                                .call = call,
                                                .deadline_ns = brief_deadline_ns(call)},
                             conn);
            break;
        }
        sleep_ms(1);
        if (call_check(call) != CAIRN_OK)
            return call_state(call);
    }
    return address_check_verdict(check, &call->error);
}

enum cairn_status address_check_decide(struct address_check *check, const struct dialer *dialer,
                                       struct call *call)
{
    /* Every other cause of doubt writes its own text. */
    struct sampling sampling = {.check = check,
                                .dialer = dialer,
                                .call = call,
                                .is_for_removal = true,
                                .deadline_ns = call->deadline_ns,
                                .doubt = {"a new connection reached another server"}};
    while (!check->refused && check->is_undecided && has_time(&sampling)) {
        if (!atomic_exchange(&check->is_taken, true)) {
            run_check(&sampling, 0);
            break;
        }
        sleep_ms(1);
        interruption_poll();
    }
    if (check->refused || (!check->is_undecided && sampling.change_count == 0))
        return address_check_verdict(check, &call->error);
    if (call_is_cancelled(call))
        return call_check(call);
    if (!has_time(&sampling))
        error_set(&sampling.doubt, "the call had no time left to check that");
    return FAIL(&call->error, CAIRN_UNAVAILABLE,
                "the address may lead to others too, since %s; repeat this, or give the server's "
                "own address",
                sampling.doubt.text);
}

/* A client has many members, so it watches the address of one only while that is refused or
 * undecided. */
void address_check_again(struct address_check *check, const struct dialer *dialer,
                         const struct client_connection *conn, const struct call *call)
{
    struct sampling sampling = {.check = check, .dialer = dialer, .call = call};
    if (atomic_exchange(&check->is_taken, true))
        return;
    /* Nobody waits for this thread, so it may take its whole time for a sample that needs it. */
    sampling.deadline_ns =
        MAX(brief_deadline_ns(call),
            MIN(call->deadline_ns, monotonic_ns() + sample_ms(&sampling) * NS_PER_MS));
    bool is_due = check->address && monotonic_ns() >= check->next_check_ns;
    if (is_due && check->refused)
        run_check(&sampling, QUIET_ROUNDS);
    else if (!check->refused && conn && !address_check_is_settled(check, dialer, conn))
        check_new_server(&sampling, conn);
    else if (is_due && conn && (!dialer->is_member || check->is_undecided))
        run_check(&sampling, 1);
    else
        check->is_taken = false;
}
