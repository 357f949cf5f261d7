/* Server addresses: unix:PATH, and tcp://, tls:// or rdma:// with HOST:PORT. */
#ifndef CAIRN_BASE_ADDRESS_H
#define CAIRN_BASE_ADDRESS_H

#include "base/error.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define DEFAULT_PORT 7411
#define DEFAULT_TCP_ADDRESS "tcp://127.0.0.1:7411"
#define SYSTEM_SOCKET_ADDRESS "unix:/run/cairn/socket"
#define ENDPOINTS_MAX 8

enum scheme { SCHEME_UNIX, SCHEME_TCP, SCHEME_RDMA, SCHEME_TLS, SCHEMES };

struct address {
    enum scheme scheme;
    uint16_t port;
    char name[256]; /* the path or the host */
    char text[288]; /* the whole address, for messages */
};

/* What the socket calls take. */
struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t bytes;
};

/* An IP address alone. IPv4 is in its IPv6-mapped form. */
struct ip {
    uint8_t bytes[16];
};

enum cairn_status address_parse(struct address *address, const char *text, struct error *error);
/* The socket under $XDG_RUNTIME_DIR. False if that is unset or unusable. */
bool address_of_user_socket(struct address *address);
void address_set_port(struct address *address, uint16_t port);

/* Fills one to ENDPOINTS_MAX endpoints. A host name that is slow to resolve ends in CAIRN_TIMEOUT
 * at the deadline. */
enum cairn_status address_resolve(const struct address *address, uint64_t deadline_ns,
                                  struct endpoint *endpoints, size_t *count, struct error *error);
/* The same, for up to `room` endpoints. */
enum cairn_status address_resolve_all(const struct address *address, uint64_t deadline_ns,
                                      struct endpoint *endpoints, size_t room, size_t *count,
                                      struct error *error);

/* For IPv4 and IPv6 endpoints. */
uint16_t endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, uint16_t port);
bool endpoint_is_loopback(const struct endpoint *endpoint);

struct ip ip_of(const struct sockaddr *address);
struct endpoint ip_endpoint(struct ip ip, uint16_t port);

static inline bool ip_equals(struct ip a, struct ip b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

#endif
