/* The server's command line. An option is one row of the table. */
#include "server/options.h"

#include "base/text.h"
#include "storage/machine.h"
#include "storage/workers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_MAX (UINT64_C(1) << 50)
#define ENTRIES_MAX (UINT64_C(1) << 28) /* handles reach 32 GiB of index */

enum type {
    TYPE_FLAG,
    TYPE_ADDRESS,
    TYPE_PATH,
    TYPE_SIZE,
    TYPE_COUNT,
    TYPE_SECONDS,
    TYPE_DRIVE,
    TYPE_CHOICE,
    TYPE_NODES,
    TYPE_FILE,
    TYPE_GROUP,
    TYPE_MODE,
};

static const char *const PLACEHOLDERS[] = {
    [TYPE_FLAG] = "",     [TYPE_ADDRESS] = "ADDRESS", [TYPE_PATH] = "DIR",
    [TYPE_SIZE] = "SIZE", [TYPE_COUNT] = "N",         [TYPE_SECONDS] = "SECONDS",
    [TYPE_DRIVE] = "DIR", [TYPE_CHOICE] = "MODE",     [TYPE_NODES] = "NODES",
    [TYPE_FILE] = "FILE", [TYPE_GROUP] = "GROUP",     [TYPE_MODE] = "OCTAL",
};

#define FIELD(name) offsetof(struct options, name)

static const struct option {
    const char *name;
    enum type type;
    size_t offset;
    const char *initial;
    uint64_t least;
    uint64_t most; /* UINT64_MAX also admits "unlimited" */
    const char *help;
    const char *choices[4]; /* the field gets the index */
} OPTIONS[] = {
    {"listen", TYPE_ADDRESS, 0, NULL, 0, 0,
     "unix:PATH, or tcp://, tls:// or rdma:// and HOST:PORT; may be repeated. Without it:\n"
     "      " DEFAULT_TCP_ADDRESS ", and cairn/socket in $XDG_RUNTIME_DIR or /run"},
    {"join", TYPE_PATH, FIELD(join), NULL, 0, 0, "The cluster to join: etcd://HOST:PORT/NAME"},
    {"advertise", TYPE_ADDRESS, 1, NULL, 0, 0, "An address for the cluster's clients"},
    {"ram", TYPE_SIZE, FIELD(ram_bytes), NULL, 64 * KIB, BYTES_MAX,
     "RAM for objects, such as 4GiB (required)"},
    {"huge-pages",
     TYPE_CHOICE,
     FIELD(huge_pages),
     "auto",
     0,
     0,
     "auto: reserved huge pages if there are enough, else transparent ones; transparent; off",
     {"auto", "transparent", "off"}},
    {"numa", TYPE_NODES, 0, "auto", 0, 0,
     "The NUMA nodes to spread that RAM over, such as 0,2-3; auto: all; off: leave it to the "
     "kernel"},
    {"eviction",
     TYPE_CHOICE,
     FIELD(eviction),
     "tree",
     0,
     0,
     "tree: by the tokens that a prefix is expected to save; lru: the least recently used key",
     {"tree", "lru"}},
    {"dir", TYPE_PATH, FIELD(directory), NULL, 0, 0,
     "The disk tier's directory. Without it, all is kept in RAM alone"},
    {"extent-dir", TYPE_DRIVE, 0, NULL, 0, 0,
     "An existing directory on a further drive, which shares the payloads; may be repeated"},
    {"disk", TYPE_SIZE, FIELD(disk_bytes), NULL, 16 * MIB, BYTES_MAX,
     "The most that the directories may hold together (required with --dir)"},
    {"disk-inline-max", TYPE_SIZE, FIELD(inline_bytes_max), "2KiB", 0, UINT64_MAX,
     "Objects up to this size go into RocksDB, larger ones beside it; or \"unlimited\""},
    {"disk-io",
     TYPE_CHOICE,
     FIELD(disk_io),
     "auto",
     0,
     0,
     "auto: io_uring, or threads where it is forbidden; threads",
     {"auto", "threads"}},
    {"disk-threads", TYPE_COUNT, FIELD(disk_threads), NULL, 1, WORKER_THREADS_MAX,
     "Threads that read and check, and as many that write. Without it: by cores and drives"},
    {"max-entries", TYPE_COUNT, FIELD(entries_max), "33554432", 16, ENTRIES_MAX,
     "Objects and boundaries in the index, which takes up to 200 bytes for each"},
    {"max-connections", TYPE_COUNT, FIELD(connections_max), "16384", 1, 1000000,
     "Connections at once; a client uses one for each thread, and one more"},
    {"io-threads", TYPE_COUNT, FIELD(io_threads), NULL, 1, IO_THREADS_MAX,
     "Threads that move payloads over TCP and RDMA. Without it: one a core, at most 32"},
    {"stall-timeout", TYPE_SECONDS, FIELD(stall_ms), "10", 0, 0,
     "Close a connection whose transfer has made no progress for this long"},
    {"auth-file", TYPE_FILE, FIELD(auth_path), NULL, 0, 0,
     "Secrets, with their roles and tenants, and quotas. SIGHUP reads it again"},
    {"insecure", TYPE_FLAG, FIELD(insecure), NULL, 0, 0,
     "Listen beyond loopback without --auth-file, open to all who can reach the address"},
    {"tls-cert", TYPE_FILE, FIELD(tls_certificate_path), NULL, 0, 0,
     "For tls://: the server's certificate and its chain, in PEM. SIGHUP reads it again"},
    {"tls-key", TYPE_FILE, FIELD(tls_key_path), NULL, 0, 0, "That certificate's key, in PEM"},
    {"socket-group", TYPE_GROUP, FIELD(socket_group), NULL, 0, 0,
     "The group of the Unix sockets, whose members may then connect"},
    {"socket-mode", TYPE_MODE, FIELD(socket_mode), NULL, 0, 0,
     "The mode of the Unix sockets. Without it: 0600, or 0660 with --socket-group"},
    {"version", TYPE_FLAG, FIELD(version), NULL, 0, 0, "Print the version"},
    {"help", TYPE_FLAG, FIELD(help), NULL, 0, 0, "Print this text"},
};

static enum cairn_status add_address(struct options *options, const char *text, struct error *error)
{
    if (options->listen_count == LISTENERS_MAX)
        return FAIL(error, CAIRN_INVALID, "there are at most %d addresses", LISTENERS_MAX);
    return address_parse(&options->listen[options->listen_count++], text, error);
}

static enum cairn_status add_drive(struct options *options, const char *text, struct error *error)
{
    if (options->extent_directory_count == COUNT_OF(options->extent_directories))
        return FAIL(error, CAIRN_INVALID, "there are at most %d drives", DRIVES_MAX);
    options->extent_directories[options->extent_directory_count++] = text;
    return *text ? CAIRN_OK : FAIL(error, CAIRN_INVALID, "the path is empty");
}

static enum cairn_status parse_choice(const struct option *option, const char *text,
                                      unsigned *index, struct error *error)
{
    for (*index = 0; option->choices[*index]; ++*index) {
        if (strcmp(text, option->choices[*index]) == 0)
            return CAIRN_OK;
    }
    return FAIL(error, CAIRN_INVALID, "\"%s\" is not one of its modes (%s)", text, option->help);
}

static enum cairn_status parse_nodes(struct options *options, const char *text, struct error *error)
{
    options->numa_auto = strcmp(text, "auto") == 0;
    options->numa_nodes = 0;
    if (options->numa_auto || strcmp(text, "off") == 0 || numa_parse(text, &options->numa_nodes))
        return CAIRN_OK;
    return FAIL(error, CAIRN_INVALID, "\"%s\" is not auto, off or a list such as 0,2-3", text);
}

static enum cairn_status parse_mode(const char *text, unsigned *mode, struct error *error)
{
    char *end;
    unsigned long value = strtoul(text, &end, 8);
    if (*end != '\0' || value == 0 || value > 0777)
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not a mode such as 0660", text);
    *mode = (unsigned)value;
    return CAIRN_OK;
}

static enum cairn_status parse_size(const struct option *option, const char *text, uint64_t *bytes,
                                    struct error *error)
{
    if (option->most == UINT64_MAX && strcmp(text, "unlimited") == 0)
        *bytes = UINT64_MAX;
    else if (!size_parse(text, bytes))
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not a size such as 512MiB or 4GiB", text);
    if (*bytes < option->least || *bytes > option->most)
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not between %s and %s", text,
                    size_format(option->least).text, size_format(option->most).text);
    return CAIRN_OK;
}

static enum cairn_status set_value(struct options *options, const struct option *option,
                                   const char *text, struct error *error)
{
    void *field = (char *)options + option->offset;
    switch (option->type) {
    case TYPE_FLAG:
        *(bool *)field = true;
        return text ? FAIL(error, CAIRN_INVALID, "it takes no value") : CAIRN_OK;
    case TYPE_ADDRESS:
        if (option->offset && options->advertise_count < LISTENERS_MAX)
            return address_parse(&options->advertise[options->advertise_count++], text, error);
        return add_address(options, text, error);
    case TYPE_MODE:
        return parse_mode(text, field, error);
    case TYPE_GROUP:
    case TYPE_FILE:
    case TYPE_PATH:
        *(const char **)field = text;
        return *text ? CAIRN_OK
                     : FAIL(error, CAIRN_INVALID, "the %s is empty",
                            option->type == TYPE_GROUP ? "name" : "path");
    case TYPE_DRIVE:
        return add_drive(options, text, error);
    case TYPE_CHOICE:
        return parse_choice(option, text, field, error);
    case TYPE_NODES:
        return parse_nodes(options, text, error);
    case TYPE_SIZE:
        return parse_size(option, text, field, error);
    case TYPE_COUNT:
        if (number_parse(text, option->most, field) && *(uint64_t *)field >= option->least)
            return CAIRN_OK;
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not a number from %" PRIu64 " to %" PRIu64,
                    text, option->least, option->most);
    default:
        return seconds_parse(text, field)
                   ? CAIRN_OK
                   : FAIL(error, CAIRN_INVALID, "\"%s\" is not a positive number of seconds", text);
    }
}

static const struct option *find_option(const char *argument)
{
    if (strcmp(argument, "-h") == 0)
        argument = "--help";
    size_t length = strcspn(argument, "=");
    for (const struct option *option = OPTIONS; option < OPTIONS + COUNT_OF(OPTIONS); option++) {
        if (length == 2 + strlen(option->name) && strncmp(argument, "--", 2) == 0 &&
            strncmp(argument + 2, option->name, length - 2) == 0)
            return option;
    }
    return NULL;
}

static enum cairn_status check_together(const struct options *options, struct error *error)
{
    if (options->help || options->version)
        return CAIRN_OK;
    if (options->ram_bytes == 0)
        return FAIL(error, CAIRN_INVALID, "--ram is required, as in --ram 4GiB");
    if (options->directory && options->disk_bytes == 0)
        return FAIL(error, CAIRN_INVALID, "--dir needs --disk, as in --disk 100GiB");
    if (!options->directory && options->disk_bytes > 0)
        return FAIL(error, CAIRN_INVALID, "--disk needs --dir, the directory to fill");
    if (!options->directory && options->extent_directory_count > 0)
        return FAIL(error, CAIRN_INVALID, "--extent-dir needs --dir, which has the records");
    bool has_tls = false;
    for (size_t i = 0; i < options->listen_count; i++)
        has_tls |= options->listen[i].scheme == SCHEME_TLS;
    if (has_tls && (!options->tls_certificate_path || !options->tls_key_path))
        return FAIL(error, CAIRN_INVALID, "a tls:// address needs --tls-cert and --tls-key");
    if (!has_tls && (options->tls_certificate_path || options->tls_key_path))
        return FAIL(error, CAIRN_INVALID, "--tls-cert and --tls-key need --listen tls://HOST:PORT");
    return CAIRN_OK;
}

enum cairn_status options_parse(struct options *options, int count, char **arguments,
                                struct error *error)
{
    *options = (struct options){0};
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++) {
        if (OPTIONS[i].initial)
            set_value(options, &OPTIONS[i], OPTIONS[i].initial, error);
    }
    for (int i = 1; i < count; i++) {
        const struct option *option = find_option(arguments[i]);
        if (!option)
            return FAIL(error, CAIRN_INVALID, "unknown option \"%s\"", arguments[i]);
        const char *value = strchr(arguments[i], '=');
        if (value)
            value++;
        else if (option->type != TYPE_FLAG && (++i == count || strncmp(arguments[i], "--", 2) == 0))
            return FAIL(error, CAIRN_INVALID, "--%s needs a value: %s", option->name,
                        PLACEHOLDERS[option->type]);
        else if (option->type != TYPE_FLAG)
            value = arguments[i];
        if (set_value(options, option, value, error) != CAIRN_OK) {
            error_prefix(error, "--%s", option->name);
            return CAIRN_INVALID;
        }
    }
    return check_together(options, error);
}

void options_print_help(FILE *out)
{
    fputs("Usage: cairn-server [--listen ADDRESS]... --ram SIZE [--dir DIR --disk SIZE]\n\n"
          "Serves a KV cache from RAM and, with --dir, from a disk. SIGTERM flushes and stops "
          "it.\n\n",
          out);
    for (const struct option *option = OPTIONS; option < OPTIONS + COUNT_OF(OPTIONS); option++) {
        fprintf(out, "  --%s%s%s", option->name, option->type == TYPE_FLAG ? "" : " ",
                PLACEHOLDERS[option->type]);
        if (option->initial)
            fprintf(out, " (default: %s)", option->initial);
        fprintf(out, "\n      %s\n", option->help);
    }
}
