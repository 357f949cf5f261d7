/* The server's command line. */
#ifndef CAIRN_SERVER_OPTIONS_H
#define CAIRN_SERVER_OPTIONS_H

#include "base/address.h"
#include "storage/environment.h"

#include <stdio.h>

#define LISTENERS_MAX 32
#define IO_THREADS_MAX 256

enum disk_io { DISK_IO_AUTO, DISK_IO_THREADS };

struct options {
    struct address listen[LISTENERS_MAX];
    size_t listen_count; /* 0: the default addresses */
    const char *join;    /* may be NULL */
    struct address advertise[LISTENERS_MAX];
    size_t advertise_count; /* 0: the listeners' addresses */
    uint64_t ram_bytes;
    unsigned huge_pages; /* enum page_kind */
    bool numa_auto;
    uint64_t numa_nodes;   /* unless `numa_auto`; none: off */
    const char *directory; /* NULL: no disk tier */
    const char *extent_directories[DRIVES_MAX - 1];
    size_t extent_directory_count;
    unsigned disk_io;      /* enum disk_io */
    uint64_t disk_threads; /* 0: by the cores and the drives */
    uint64_t disk_bytes;
    uint64_t inline_bytes_max;
    unsigned eviction; /* enum eviction */
    uint64_t entries_max;
    uint64_t connections_max;
    uint64_t io_threads; /* 0: by the number of cores */
    uint32_t stall_ms;
    const char *auth_path; /* NULL: all who can connect may do everything */
    const char *tls_certificate_path;
    const char *tls_key_path;
    const char *socket_group; /* may be NULL */
    unsigned socket_mode;     /* 0: 0600, or 0660 with a group */
    bool insecure;
    bool help;
    bool version;
};

/* The options borrow the arguments. */
enum cairn_status options_parse(struct options *options, int count, char **arguments,
                                struct error *error);
void options_print_help(FILE *out);

#endif
