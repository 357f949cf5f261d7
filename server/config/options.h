/* The server's options. One table gives the flags, the config file's keys, the environment's
 * variables and the help. */
#ifndef CAIRN_SERVER_CONFIG_OPTIONS_H
#define CAIRN_SERVER_CONFIG_OPTIONS_H

#include "cluster/url.h"
#include "server/config/option_types.h"
#include "storage/environment.h"
#include "storage/types/named_pins.h"

#include <stdio.h>

#define OPTIONS_MAX 64
#define LISTENERS_MAX 32
#define IO_THREADS_MAX 256

enum disk_io { DISK_IO_AUTO, DISK_IO_THREADS };

struct options {
    struct address listen[LISTENERS_MAX];
    size_t listen_count; /* 0: the default addresses */
    const char *join;    /* may be NULL */
    struct address advertise[MEMBER_ADDRESSES_MAX];
    size_t advertise_count; /* 0: the listeners' addresses */
    uint64_t ram_bytes;
    unsigned huge_pages; /* enum page_kind */
    struct numa_choice numa;
    const char *directory; /* NULL: no disk tier */
    const char *extent_directories[DRIVES_MAX - 1];
    size_t extent_directory_count;
    const char *forgotten_drives[DRIVES_MAX - 1];
    size_t forgotten_drive_count;
    unsigned disk_io;      /* enum disk_io */
    uint64_t disk_threads; /* 0: by the cores and the drives */
    uint64_t disk_bytes;
    uint64_t write_bytes_per_day; /* UINT64_MAX: unlimited */
    uint64_t inline_bytes_max;
    unsigned eviction; /* enum eviction */
    uint64_t entries_max;
    struct pin_quota pin_quota; /* of a tenant without its own */
    uint64_t connections_max;
    uint64_t io_threads; /* 0: by the number of cores */
    uint32_t stall_ms;
    uint32_t drive_timeout_ms; /* 0: unlimited */
    uint32_t stop_ms;          /* 0: unlimited */
    const char *auth_path;     /* NULL: all who can connect may do everything */
    const char *tls_certificate_path;
    const char *tls_key_path;
    uint32_t reload_ms;       /* 0: only at SIGHUP */
    uint32_t max_age_s;       /* 0: unlimited */
    const char *socket_group; /* may be NULL */
    unsigned socket_mode;     /* 0: 0600, or 0660 with a group */
    bool insecure;
    struct address http;            /* without a name: off */
    const char *metrics_token_path; /* NULL: anyone gets the metrics, which then name nobody */
    unsigned log_level;             /* enum log_level */
    unsigned log_format;            /* enum log_format */
    const char *config_path;        /* may be NULL */
    bool check_config;
    bool help;
    bool version;
};

/* Fills in the rows, which point into `options`. */
void options_describe(struct options *options, struct cli_option table[OPTIONS_MAX]);
/* What no single option can tell: whether they fit together. */
enum cairn_status options_check(const struct options *options, struct error *error);
void options_print_help(FILE *out);

#endif
