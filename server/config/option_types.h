/* The kinds of value that only the server's options have, as `parse` functions for their rows. */
#ifndef CAIRN_SERVER_CONFIG_OPTION_TYPES_H
#define CAIRN_SERVER_CONFIG_OPTION_TYPES_H

#include "base/command_line.h"

struct numa_choice {
    uint64_t nodes; /* unless `is_auto`; none: off */
    bool is_auto;
};

/* Adds to a list of struct address. One text may have several. */
bool option_parse_addresses(const struct cli_option *option, const char *text, struct error *error);
/* Fills a struct address. */
bool option_parse_host_port(const struct cli_option *option, const char *text, struct error *error);
/* Fills a struct numa_choice. */
bool option_parse_nodes(const struct cli_option *option, const char *text, struct error *error);
/* Fills an unsigned with a file's mode. */
bool option_parse_mode(const struct cli_option *option, const char *text, struct error *error);

/* A uint32_t of seconds, which is 0 for "unlimited". */
bool option_parse_max_age(const struct cli_option *option, const char *text, struct error *error);
bool max_age_parse(const char *text, uint32_t *max_age_s);

#endif
