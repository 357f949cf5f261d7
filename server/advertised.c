/* What a server tells its cluster about itself. */
#include "server/advertised.h"

#include "base/system.h"
#include "base/text.h"
#include "base/xxh3.h"
#include "server/log.h"
#include "storage/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define MEMBER_FILE "MEMBER"

static enum cairn_status keep_id(int directory, uint64_t *id, struct error *error)
{
    char text[2 * MEMBER_ID_DIGITS] = "";
    int fd = openat(directory, MEMBER_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return FAIL(error, CAIRN_DISK_ERROR, "open " MEMBER_FILE ": %m");
    if (fd < 0) {
        *id = random_u64();
        snprintf(text, sizeof text, "%s\n", member_id_format(*id).text);
        return directory_write_file(directory, MEMBER_FILE, text, error);
    }
    bool was_read = read(fd, text, sizeof text - 1) >= 0;
    close(fd);
    text[strcspn(text, "\r\n")] = '\0';
    return was_read && member_id_parse(text, id)
               ? CAIRN_OK
               : FAIL(error, CAIRN_CORRUPT, "its " MEMBER_FILE " file should have %d hex digits",
                      MEMBER_ID_DIGITS);
}

static uint64_t mix(uint64_t digest, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

static uint64_t id_of_place(const struct member_record *record)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    uint64_t digest = mix(0, host);
    for (size_t i = 0; i < record->address_count; i++)
        digest = mix(digest, record->addresses[i].text);
    return digest | 1;
}

static enum cairn_status find_id(const struct server *server, struct member_record *record,
                                 struct error *error)
{
    const char *path = server->options->directory;
    if (!path) {
        record->id = id_of_place(record);
        return CAIRN_OK;
    }
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    enum cairn_status status = directory >= 0 ? keep_id(directory, &record->id, error)
                                              : FAIL(error, CAIRN_DISK_ERROR, "%m");
    if (directory >= 0)
        close(directory);
    if (status != CAIRN_OK)
        error_prefix(error, "%s", path);
    return status;
}

static bool is_wildcard(const struct address *address)
{
    return strcmp(address->name, "0.0.0.0") == 0 || strcmp(address->name, "::") == 0;
}

/* False if clients could make nothing of it. */
static bool make_reachable(struct address *address, const char *local_ip)
{
    char directory[PATH_MAX];
    char text[2 * PATH_MAX];
    struct error ignored;
    if (address->scheme == SCHEME_UNIX && *address->name != '/') {
        snprintf(text, sizeof text, "unix:%s/%s",
                 getcwd(directory, sizeof directory) ? directory : "", address->name);
        return text_is_printable(text) && address_parse(address, text, &ignored) == CAIRN_OK;
    }
    if (address->scheme != SCHEME_UNIX && is_wildcard(address)) {
        if (!*local_ip || !strchr(local_ip, ':') != !strchr(address->name, ':'))
            return false;
        snprintf(address->name, sizeof address->name, "%s", local_ip);
        address_set_port(address, address->port);
    }
    return text_is_printable(address->text);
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

enum cairn_status advertised_record(const struct server *server, const char *local_ip,
                                    struct member_record *record, struct error *error)
{
    const struct options *options = server->options;
    size_t count = options->advertise_count ? options->advertise_count : server->listeners.count;
    *record = (struct member_record){.capacity_bytes = server_capacity_bytes(server)};
    for (size_t i = 0; i < count; i++) {
        struct address address =
            options->advertise_count ? options->advertise[i] : server->listeners.all[i].address;
        if (!make_reachable(&address, local_ip))
            continue;
        if (record->address_count == MEMBER_ADDRESSES_MAX)
            return FAIL(error, CAIRN_LIMIT, "a member has at most %d addresses; give --advertise",
                        MEMBER_ADDRESSES_MAX);
        record->addresses[record->address_count++] = address;
    }
    if (record->address_count == 0)
        return FAIL(error, CAIRN_INVALID, "no address can be told to clients; give --advertise");
    warn_if_only_local(record, local_ip);
    return find_id(server, record, error);
}
