/* The table of options. A new one is a row here and a field in struct options; then
 * tests/support/server_reference.py writes it into docs/server.md. */
#include "server/config/options.h"

#include "storage/backend/workers.h"

#include <stdlib.h>

#define BYTES_MAX (UINT64_C(1) << 50)
#define ENTRIES_MAX (UINT64_C(1) << 28) /* handles reach 32 GiB of index */

#define CUSTOM(field, parser)                                                                      \
    .custom = &options->field, .custom_bytes = sizeof options->field, .parse = (parser)

void options_describe(struct options *options, struct cli_option table[OPTIONS_MAX])
{
    const struct cli_option rows[] = {
        {"--listen", "ADDRESS", "unix:PATH, or tcp://, tls:// or rdma:// and HOST:PORT",
         CUSTOM(listen, option_parse_addresses),
         OPTION_LIST(options->listen, options->listen_count),
         .unset = "a Unix socket for this user alone"},
        {"--ram", "SIZE", "RAM for objects, such as 4GiB. It is required",
         .bytes = &options->ram_bytes, .least = 64 * KIB, .most = BYTES_MAX},
        {"--huge-pages", "MODE",
         "auto: reserved huge pages if there are enough, else transparent ones; transparent; off",
         .choice = &options->huge_pages, .initial = "auto",
         .choices = {"auto", "transparent", "off"}},
        {"--numa", "NODES",
         "The NUMA nodes to spread the RAM over, such as 0,2-3; auto: all; off: the kernel chooses",
         CUSTOM(numa, option_parse_nodes), .initial = "auto"},
        {"--eviction", "MODE",
         "tree: by the tokens that a prefix is expected to save; lru: the least recently used key",
         .choice = &options->eviction, .initial = "tree", .choices = {"tree", "lru"}},
        {"--dir", "DIR", "The disk tier's directory", .text = &options->directory, .is_path = true,
         .unset = "RAM alone"},
        {"--extent-dir", "DIR",
         "An existing directory on a further drive, which shares the payloads",
         .text = options->extent_directories,
         OPTION_LIST(options->extent_directories, options->extent_directory_count),
         .is_path = true},
        {"--forget-drive", "ID",
         "Give up the absent drive with this id for good, and drop its objects",
         .text = options->forgotten_drives,
         OPTION_LIST(options->forgotten_drives, options->forgotten_drive_count)},
        {"--drive-timeout", "SECONDS",
         "Go on without a drive that has not answered for this long, if there are others; or "
         "unlimited",
         .ms = &options->drive_timeout_ms, .initial = "30", .allows_unlimited = true},
        {"--disk", "SIZE",
         "The disk tier's size, over all its directories. It is required with --dir",
         .bytes = &options->disk_bytes, .least = 16 * MIB, .most = BYTES_MAX},
        {"--disk-writes-per-day", "SIZE",
         "A budget for the drives' wear. It holds back only puts with wait=False; or unlimited",
         .bytes = &options->write_bytes_per_day, .least = MIB, .initial = "unlimited",
         .allows_unlimited = true},
        {"--disk-inline-max", "SIZE",
         "Objects up to this size are stored in RocksDB, and larger ones in extent files; or "
         "unlimited",
         .bytes = &options->inline_bytes_max, .allows_zero = true, .initial = "2KiB",
         .allows_unlimited = true},
        {"--disk-io", "MODE", "auto: io_uring, or threads where it is forbidden; threads",
         .choice = &options->disk_io, .initial = "auto", .choices = {"auto", "threads"}},
        {"--disk-threads", "N", "Threads that read from the disk. The same number write to it",
         .count = &options->disk_threads, .unset = "by cores and drives",
         .most = WORKER_THREADS_MAX},
        {"--max-entries", "N",
         "The most objects and boundaries in the index. Each takes up to 200 bytes",
         .count = &options->entries_max, .unset = "by --ram and --disk", .least = 16,
         .most = ENTRIES_MAX},
        {"--max-age", "TIME",
         "Stop serving an object this long after its put, and erase it: such as 12h or 30d; or "
         "unlimited",
         CUSTOM(max_age_s, option_parse_max_age), .initial = "unlimited"},
        {"--pin-bytes", "SIZE", "The most that each tenant's named pins may cover; or unlimited",
         .bytes = &options->pin_quota.bytes, .allows_unlimited = true,
         .unset = "a quarter of what the tenant can store"},
        {"--pin-count", "N", "The most named pins of each tenant; 0 forbids them",
         .count = &options->pin_quota.count, .allows_zero = true, .initial = "16384",
         .most = TENANT_NAMED_PINS_MAX},
        {"--pin-duration", "TIME", "How far ahead a named pin may expire; or unlimited",
         CUSTOM(pin_quota.duration_s, option_parse_max_age), .initial = "1h"},
        {"--max-connections", "N", "The most connections at once. A client uses at least two",
         .count = &options->connections_max, .initial = "16384", .most = 1000000},
        {"--io-threads", "N", "Threads that serve the connections which carry gets and puts",
         .count = &options->io_threads, .unset = "one a core, at most 32", .most = IO_THREADS_MAX},
        {"--stall-timeout", "SECONDS",
         "Close a connection whose transfer has made no progress for this long",
         .ms = &options->stall_ms, .initial = "10"},
        {"--stop-timeout", "SECONDS",
         "Exit this long after SIGTERM, even if objects are left to write; or unlimited",
         .ms = &options->stop_ms, .initial = "unlimited", .allows_unlimited = true},
        {"--auth-file", "FILE",
         "Secrets, with their roles and tenants, and quotas. SIGHUP reads it again",
         .text = &options->auth_path, .is_path = true, .unset = "all who connect are admins"},
        {"--insecure", NULL,
         "Listen beyond loopback without --auth-file, open to all who can reach the address",
         .flag = &options->insecure, .allows_no = true},
        {"--tls-cert", "FILE",
         "For tls://: the server's certificate and its chain, in PEM. SIGHUP reads it again",
         .text = &options->tls_certificate_path, .is_path = true},
        {"--tls-key", "FILE", "That certificate's key, in PEM", .text = &options->tls_key_path,
         .is_path = true},
        {"--reload-interval", "SECONDS",
         "Check the auth file, the token and the TLS files this often, and reload when one has "
         "changed",
         .ms = &options->reload_ms, .unset = "only SIGHUP reloads"},
        {"--socket-group", "GROUP", "The group of the Unix sockets, whose members may then connect",
         .text = &options->socket_group},
        {"--socket-mode", "OCTAL", "The mode of the Unix sockets",
         CUSTOM(socket_mode, option_parse_mode), .unset = "0600, or 0660 with --socket-group"},
        {"--join", "URL",
         "The cluster to register in before serving: etcd://HOST:PORT/NAME, or etcds:// with TLS",
         .text = &options->join, .unset = "none"},
        {"--advertise", "ADDRESS", "Where the cluster's clients reach this server",
         CUSTOM(advertise, option_parse_addresses),
         OPTION_LIST(options->advertise, options->advertise_count),
         .unset = "the addresses of --listen"},
        {"--http", "HOST:PORT",
         "Serve /metrics, /healthz and /readyz here, to all who can reach the address",
         CUSTOM(http, option_parse_host_port), .unset = "none"},
        {"--metrics-token-file", "FILE",
         "Serve /metrics only with this bearer token, and add those by tenant and layout. SIGHUP "
         "reads it again",
         .text = &options->metrics_token_path, .is_path = true, .unset = "totals, to anyone"},
        {"--log-level", "LEVEL", "error, warning, info or debug. SIGHUP applies a new one",
         .choice = &options->log_level, .initial = "info",
         .choices = {"error", "warning", "info", "debug"}},
        {"--log-format", "FORMAT", "text or json", .choice = &options->log_format,
         .initial = "text", .choices = {"text", "json"}},
        {"--config", "FILE", "A file of options, one a line, such as: ram = 4GiB",
         .text = &options->config_path, .is_path = true},
        {"--check-config", NULL,
         "Check the options and the files that they name, and exit. The config file may follow",
         .flag = &options->check_config, .text = &options->config_path, .is_path = true},
        {"--version", NULL, "Print the version", .flag = &options->version},
        {"--help", NULL, "Print this text", .flag = &options->help},
        {0},
    };
    _Static_assert(COUNT_OF(rows) <= OPTIONS_MAX, "raise OPTIONS_MAX");
    memcpy(table, rows, sizeof rows);
}

static enum cairn_status check_cluster(const struct options *options, struct error *error)
{
    if (!options->join && options->advertise_count > 0)
        return FAIL(error, CAIRN_INVALID, "--advertise needs --join");
    for (size_t i = 0; i < options->advertise_count; i++) {
        if (options->advertise[i].scheme != SCHEME_UNIX && options->advertise[i].port == 0)
            return FAIL(error, CAIRN_INVALID, "--advertise: no client can connect to port 0");
    }
    if (!options->join)
        return CAIRN_OK;
    struct cluster_url url;
    enum cairn_status status = cluster_url_parse(&url, options->join, error);
    free(url.addresses);
    if (status == CAIRN_OK && url.kind != CLUSTER_ETCD)
        status = FAIL(error, CAIRN_INVALID, "expected etcd://HOST:PORT/NAME");
    if (status != CAIRN_OK)
        error_prefix(error, "--join");
    return status;
}

enum cairn_status options_check(const struct options *options, struct error *error)
{
    if (options->ram_bytes == 0)
        return FAIL(error, CAIRN_INVALID, "--ram is required, as in --ram 4GiB");
    if (options->directory && options->disk_bytes == 0)
        return FAIL(error, CAIRN_INVALID, "--dir needs --disk, as in --disk 100GiB");
    if (!options->directory && options->disk_bytes > 0)
        return FAIL(error, CAIRN_INVALID, "--disk needs --dir, the directory to fill");
    if (!options->directory && options->write_bytes_per_day != UINT64_MAX)
        return FAIL(error, CAIRN_INVALID, "--disk-writes-per-day needs --dir, the disk tier");
    if (!options->directory && options->extent_directory_count > 0)
        return FAIL(error, CAIRN_INVALID, "--extent-dir needs --dir, which has the records");
    if (!options->directory && options->forgotten_drive_count > 0)
        return FAIL(error, CAIRN_INVALID,
                    "--forget-drive needs --dir, the store that had the drive");
    if (options->metrics_token_path && !*options->http.name)
        return FAIL(error, CAIRN_INVALID, "--metrics-token-file needs --http");
    bool has_tls = false;
    for (size_t i = 0; i < options->listen_count; i++)
        has_tls |= options->listen[i].scheme == SCHEME_TLS;
    if (has_tls && (!options->tls_certificate_path || !options->tls_key_path))
        return FAIL(error, CAIRN_INVALID, "a tls:// address needs --tls-cert and --tls-key");
    if (!has_tls && (options->tls_certificate_path || options->tls_key_path))
        return FAIL(error, CAIRN_INVALID, "--tls-cert and --tls-key need --listen tls://HOST:PORT");
    return check_cluster(options, error);
}

void options_print_help(FILE *out)
{
    fputs("Usage: cairn-server [--listen ADDRESS]... --ram SIZE [--dir DIR --disk SIZE]\n"
          "       cairn-server --config FILE\n\n"
          "Serves a KV cache from RAM and, with --dir, from a disk. SIGTERM flushes and stops it.\n"
          "A flag such as --log-level beats the variable CAIRN_SERVER_LOG_LEVEL, which beats the\n"
          "line \"log-level = ...\" of the config file.\n\n",
          out);
    struct cli_option table[OPTIONS_MAX];
    options_describe(&(struct options){0}, table);
    option_table_print_help(table, out);
}
