/* What a server tells its cluster about itself. */
#include "server/cluster/member_record.h"

#include "base/text.h"
#include "base/user_path.h"
#include "base/xxh3.h"
#include "server/cluster/host_address.h"
#include "server/log.h"

#include <limits.h>
#include <netdb.h>
#include <unistd.h>

static uint64_t mix(uint64_t digest, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

static uint64_t id_of_address(const struct member_record *record)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    uint64_t digest = mix(0, host);
    for (size_t i = 0; i < record->address_count; i++)
        digest = mix(digest, record->addresses[i].text);
    return digest | 1;
}

static bool is_wildcard(const struct address *address)
{
    struct endpoint endpoint;
    return address->scheme != SCHEME_UNIX && endpoint_parse(&endpoint, address->name) &&
           endpoint_is_wildcard(&endpoint);
}

/* AF_UNSPEC if the wildcard takes both. */
static int family_of_wildcard(const struct server_info *server, const struct address *address)
{
    if (!strchr(address->name, ':'))
        return AF_INET;
    for (size_t i = 0; i < server->listen_count; i++) {
        const struct bound_address *listener = &server->listen[i];
        if (listener->address.port == address->port && listener->is_ipv6_only)
            return AF_INET6;
    }
    return AF_UNSPEC;
}

static bool is_of(const struct endpoint *endpoint, int family)
{
    return family == AF_UNSPEC || endpoint->any.sa_family == family;
}

/* The address by which the server reaches etcd is the best guess, unless etcd is on this host. */
static bool choose_host(const struct server_info *server, const struct address *address,
                        const char *local_ip, struct endpoint *chosen)
{
    int family = family_of_wildcard(server, address);
    struct endpoint toward_etcd;
    bool is_known = endpoint_parse(&toward_etcd, local_ip) && is_of(&toward_etcd, family);
    if (is_known && host_address_is_reachable(&toward_etcd)) {
        *chosen = toward_etcd;
        return true;
    }
    for (size_t i = 0; address->scheme == SCHEME_RDMA && i < server->rails.count; i++) {
        *chosen = ip_endpoint(server->rails.ips[i], 0);
        if (is_of(chosen, family))
            return true;
    }
    if (host_address_find(family, chosen))
        return true;
    return is_known && endpoint_parse(chosen, local_ip);
}

/* False if clients could make nothing of it. */
static bool make_reachable(const struct server_info *server, struct address *address,
                           const char *local_ip)
{
    if (address->scheme == SCHEME_UNIX) {
        char text[sizeof "unix:" + PATH_MAX];
        char directory[PATH_MAX];
        struct error ignored;
        working_directory_read(directory);
        snprintf(text, sizeof text, "%s", address->text);
        return user_path_anchor(text + strlen("unix:"), directory, &ignored) == CAIRN_OK &&
               text_is_printable(text) && address_parse_exact(address, text, &ignored) == CAIRN_OK;
    }
    if (!is_wildcard(address))
        return true;
    struct endpoint host;
    if (!choose_host(server, address, local_ip, &host) ||
        getnameinfo(&host.any, host.bytes, address->name, sizeof address->name, NULL, 0,
                    NI_NUMERICHOST) != 0)
        return false;
    address_set_port(address, address->port);
    if (endpoint_is_loopback(&host))
        log_warning("advertising %s, since this host has no address that other hosts can reach",
                    address->text);
    else
        log_info("advertising %s; --advertise gives another address", address->text);
    return true;
}

static bool is_loopback(const char *host)
{
    return strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0 ||
           strcmp(host, "localhost") == 0;
}

static void warn_if_only_local(const struct member_record *record, const char *local_ip)
{
    bool is_public = is_loopback(local_ip);
    for (size_t i = 0; i < record->address_count; i++)
        is_public |=
            record->addresses[i].scheme != SCHEME_UNIX && !is_loopback(record->addresses[i].name);
    if (!is_public)
        log_warning("no other host can reach this member; give --listen tcp://0.0.0.0:%d",
                    DEFAULT_PORT);
}

enum cairn_status member_record_create(const struct server_info *server, uint64_t directory_id,
                                       const char *local_ip, struct member_record *record,
                                       struct error *error)
{
    const struct options *options = server->options;
    size_t count = options->advertise_count ? options->advertise_count : server->listen_count;
    *record = (struct member_record){.capacity_bytes = server_capacity_bytes(server)};
    for (size_t i = 0; i < count; i++) {
        struct address address =
            options->advertise_count ? options->advertise[i] : server->listen[i].address;
        if (!make_reachable(server, &address, local_ip))
            continue;
        if (record->address_count == MEMBER_ADDRESSES_MAX)
            return FAIL(error, CAIRN_LIMIT, "a member has at most %d addresses; give --advertise",
                        MEMBER_ADDRESSES_MAX);
        record->addresses[record->address_count++] = address;
    }
    if (record->address_count == 0)
        return FAIL(error, CAIRN_INVALID, "no address can be told to clients; give --advertise");
    warn_if_only_local(record, local_ip);
    record->id = options->directory ? directory_id : id_of_address(record);
    record->disk = options->directory ? DISK_PRESENT : DISK_NONE;
    return CAIRN_OK;
}
