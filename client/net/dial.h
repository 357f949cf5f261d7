/* Opens connections: reaches one of a server's addresses, greets it, and proves the secret. */
#ifndef CAIRN_CLIENT_NET_DIAL_H
#define CAIRN_CLIENT_NET_DIAL_H

#include "client/net/connection.h"
#include "client/net/credentials.h"

#define ADDRESSES_MAX 8

/* How to reach one server. It never changes, so any thread may use it. */
struct dialer {
    struct address addresses[ADDRESSES_MAX]; /* tried in order */
    size_t address_count;
    bool has_default_addresses;
    bool is_member;             /* of a cluster, whose addresses were not chosen by the user */
    uint64_t member_id;         /* that the server must have; 0: any */
    const char *certified_name; /* that its certificate must have; NULL: the address's */
    struct credentials *credentials;
    uint64_t client_id;
    const char *working_directory; /* for sockets with relative paths */
};

/* Connects to the first of the addresses that answers. */
enum cairn_status dial(const struct dialer *dialer, struct call *call,
                       struct client_connection **conn);
/* Connects to one of the endpoints that one of the addresses has resolved to. */
enum cairn_status dial_endpoint(const struct dialer *dialer, const struct address *address,
                                const struct endpoint *endpoint, struct call *call,
                                struct client_connection **conn);

#endif
