/*
 * Checks that a server's address leads to one server. A name with several addresses, a name whose
 * answer rotates and a load balancer can each lead to several, which would share the client's
 * prompts at random. Runs of servers are told apart by their boot ids. A restart or a replacement
 * changes the id once, whereas several servers make it change back and forth.
 *
 * Engines must not wait, so most calls go ahead while the check is undecided, and the heartbeat
 * continues it. A removal must reach every server, so it waits for the decision. Safe on any
 * thread.
 */
#ifndef CAIRN_CLIENT_NET_ADDRESS_CHECK_H
#define CAIRN_CLIENT_NET_ADDRESS_CHECK_H

#include "client/net/dial.h"

#define EARLIER_BOOT_IDS_MAX 16

/* A set of endpoint_digest(). */
struct endpoint_set {
    size_t count;
    uint64_t digests[ENDPOINTS_MAX];
};

/* It starts as zeros. */
struct address_check {
    _Atomic(const struct address *) refused; /* NULL, or the one that leads to several servers */
    _Atomic uint64_t checked_boot_id;        /* of the server that the last check ended at */
    atomic_bool is_undecided;
    atomic_bool is_taken;
    /* The rest belongs to the thread that has set `is_taken`. */
    const struct address *address;
    uint64_t boot_id; /* that the last sample reached */
    uint64_t earlier_boot_ids[EARLIER_BOOT_IDS_MAX];
    unsigned change_count;
    unsigned return_count;      /* the changes to one of the earlier ids */
    unsigned quiet_rounds;      /* that have reached a server since the last change */
    unsigned conclusive_rounds; /* the last of those, in which every endpoint answered or refused */
    uint64_t opening_ms;        /* the longest that a connection has taken */
    struct endpoint_set direct; /* at which that server itself listens, so they need no samples */
    uint64_t period_ms;
    uint64_t next_check_ns;
};

/* CAIRN_UNAVAILABLE, with the cure, while the address is known to lead to several servers. */
enum cairn_status address_check_verdict(const struct address_check *check, struct error *error);
/* The same for a new connection. If its server is new too, the address is checked first. */
enum cairn_status address_check_connection(struct address_check *check, const struct dialer *dialer,
                                           const struct client_connection *conn, struct call *call);
/* Finishes the check if it is undecided, within the call's time. It fails unless the address has
 * led to one server all along. */
enum cairn_status address_check_decide(struct address_check *check, const struct dialer *dialer,
                                       struct call *call);
/* Whether a proxy or address translation lies before the server, so that others may be behind the
 * address too. A balancer that always gives this client the same server passes every check. False
 * for a member that is known by its id, and for a server of release 0.1, which does not say. */
bool address_may_hide_servers(const struct dialer *dialer, const struct client_connection *conn);
/* Whether new connections reach the connection's server, as far as the last check knows. */
bool address_check_is_settled(const struct address_check *check, const struct dialer *dialer,
                              const struct client_connection *conn);
/* For the heartbeat, whose connection may be NULL: checks again if that is due. */
void address_check_again(struct address_check *check, const struct dialer *dialer,
                         const struct client_connection *conn, const struct call *call);

#endif
