/* The addresses of sockets, as the kernel has them. */
#ifndef CAIRN_BASE_ENDPOINT_H
#define CAIRN_BASE_ENDPOINT_H

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>
#include <sys/un.h>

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

/* False if the host is a name, and not an IP address. */
bool endpoint_parse(struct endpoint *endpoint, const char *host);

/* For IPv4 and IPv6 endpoints. */
uint16_t endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, uint16_t port);
bool endpoint_is_loopback(const struct endpoint *endpoint);
bool endpoint_is_wildcard(const struct endpoint *endpoint);
/* A socket on [::] reports its IPv4 connections as ::ffff:A.B.C.D. This makes them IPv4 again. */
void endpoint_unmap(struct endpoint *endpoint);

/* Without a port, brackets or a zone. */
void ip_format(struct ip ip, char text[INET6_ADDRSTRLEN]);
struct ip ip_of(const struct sockaddr *address);
struct endpoint ip_endpoint(struct ip ip, uint16_t port);

static inline bool ip_equals(struct ip a, struct ip b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

#endif
