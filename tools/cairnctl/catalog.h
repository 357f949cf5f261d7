/*
 * The server's layouts, as the entries of cairn_server_layouts(). Opening a layout registers it,
 * so commands open only what they have found here.
 */
#ifndef CAIRN_TOOLS_CAIRNCTL_CATALOG_H
#define CAIRN_TOOLS_CAIRNCTL_CATALOG_H

#include "keys/key.h"
#include "tools/common/output.h"

/* The row of a --layout option whose value goes to catalog_each(). */
#define SELECTOR_OPTION(selector)                                                                  \
    {                                                                                              \
        "--layout", "LAYOUT", "Only this one: a name, a file, or the start of a fingerprint",      \
            .text = &(selector)                                                                    \
    }

/* Borrows the entry. */
typedef enum cairn_status catalog_visit_fn(struct listing *listing, json_t *entry);

/* Visits the selected layouts, or all with NULL, and ends the listing unless a visit fails. A
 * name selects every layout that has it. Selecting nothing is an error. */
enum cairn_status catalog_each(struct listing *listing, const char *selector,
                               catalog_visit_fn *visit);

enum cairn_status catalog_open(struct invocation *run, const json_t *entry,
                               struct cairn_cache **cache);
enum cairn_status catalog_open_key(struct invocation *run, const struct key *key,
                                   struct cairn_cache **cache);

/* The server's status, for json_decref(). */
enum cairn_status catalog_server_status(struct invocation *run, json_t **status);

#endif
