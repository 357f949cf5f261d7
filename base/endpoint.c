/* The addresses of sockets, as the kernel has them. */
#include "base/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>

bool endpoint_parse(struct endpoint *endpoint, const char *host)
{
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) != 0)
        return false;
    *endpoint = (struct endpoint){.bytes = found->ai_addrlen};
    memcpy(endpoint, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

uint16_t endpoint_port(const struct endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

void endpoint_set_port(struct endpoint *endpoint, uint16_t port)
{
    if (endpoint->any.sa_family == AF_INET)
        endpoint->v4.sin_port = htons(port);
    else
        endpoint->v6.sin6_port = htons(port);
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    struct endpoint plain = *endpoint;
    endpoint_unmap(&plain);
    if (plain.any.sa_family == AF_INET)
        return ntohl(plain.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&plain.v6.sin6_addr);
}

bool endpoint_is_wildcard(const struct endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_addr.s_addr == INADDR_ANY
                                              : IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
}

void endpoint_unmap(struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&endpoint->v6.sin6_addr))
        *endpoint = ip_endpoint(ip_of(&endpoint->any), endpoint_port(endpoint));
}

static const uint8_t IPV4_PREFIX[12] = {[10] = 0xff, [11] = 0xff};

struct ip ip_of(const struct sockaddr *address)
{
    const void *any = address;
    struct ip ip;
    if (address->sa_family == AF_INET6) {
        memcpy(&ip, &((const struct sockaddr_in6 *)any)->sin6_addr, sizeof ip);
    } else {
        memcpy(&ip, IPV4_PREFIX, sizeof IPV4_PREFIX);
        memcpy(&ip.bytes[sizeof IPV4_PREFIX], &((const struct sockaddr_in *)any)->sin_addr, 4);
    }
    return ip;
}

void ip_format(struct ip ip, char text[INET6_ADDRSTRLEN])
{
    bool is_ipv4 = memcmp(&ip, IPV4_PREFIX, sizeof IPV4_PREFIX) == 0;
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &ip.bytes[is_ipv4 ? sizeof IPV4_PREFIX : 0], text,
              INET6_ADDRSTRLEN);
}

struct endpoint ip_endpoint(struct ip ip, uint16_t port)
{
    struct endpoint endpoint = {.v6.sin6_family = AF_INET6, .bytes = sizeof endpoint.v6};
    if (memcmp(&ip, IPV4_PREFIX, sizeof IPV4_PREFIX) == 0) {
        endpoint = (struct endpoint){.v4.sin_family = AF_INET, .bytes = sizeof endpoint.v4};
        memcpy(&endpoint.v4.sin_addr, &ip.bytes[sizeof IPV4_PREFIX], 4);
    } else {
        memcpy(&endpoint.v6.sin6_addr, &ip, sizeof ip);
    }
    endpoint_set_port(&endpoint, port);
    return endpoint;
}
