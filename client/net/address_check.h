/*
 * Checks that a server's address leads to one server. A name with several addresses, a name whose
 * answer rotates and a load balancer can each lead to several, which would share the client's
 * prompts at random. Runs of servers are told apart by their boot ids. A restart or a replacement
 * changes the id once, whereas several servers make it change back and forth. Safe on any thread.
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
    atomic_bool is_taken;
    /* The rest belongs to the thread that has set `is_taken`. */
    const struct address *address;
    uint64_t boot_id; /* that the last sample reached */
    uint64_t earlier_boot_ids[EARLIER_BOOT_IDS_MAX];
    unsigned change_count;
    unsigned return_count;      /* the changes to one of the earlier ids */
    unsigned quiet_rounds;      /* since the last change */
    struct endpoint_set direct; /* at which that server itself listens, so they need no samples */
    uint64_t period_ms;
    uint64_t next_check_ns;
};

/* CAIRN_UNAVAILABLE, with the cure, while the address is known to lead to several servers. */
enum cairn_status address_check_verdict(const struct address_check *check, struct error *error);
/* The same for a new connection. If its server is new too, the address is checked first. */
enum cairn_status address_check_connection(struct address_check *check, const struct dialer *dialer,
                                           const struct client_connection *conn, struct call *call);
/* Whether new connections reach the connection's server, as far as the last check knows. */
bool address_check_is_settled(const struct address_check *check, const struct dialer *dialer,
                              const struct client_connection *conn);
/* For the heartbeat, whose connection may be NULL: checks again if that is due. */
void address_check_again(struct address_check *check, const struct dialer *dialer,
                         const struct client_connection *conn, const struct call *call);

#endif
