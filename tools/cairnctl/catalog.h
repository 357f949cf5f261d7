/*
 * The store's layouts, as the entries of cairn_server_layouts(). Opening a layout registers it,
 * so commands open only what they have found here.
 */
#ifndef CAIRN_TOOLS_CAIRNCTL_CATALOG_H
#define CAIRN_TOOLS_CAIRNCTL_CATALOG_H

#include "tools/cairnctl/store_reader.h"

/* The row of a --layout option whose value goes to catalog_each(). */
#define SELECTOR_OPTION(selector)                                                                  \
    {                                                                                              \
        "--layout", "LAYOUT", "Only this one: a name, a file, or the start of a fingerprint",      \
            .text = &(selector)                                                                    \
    }

extern bool catalog_has_all_tenants;

/* The row that makes a listing cover every tenant. Each entry then also has a "tenant". */
#define ALL_TENANTS_OPTION                                                                         \
    {                                                                                              \
        "--all-tenants", NULL, "Every tenant's layouts; it needs the role operator, or --dir",     \
            .flag = &catalog_has_all_tenants                                                       \
    }

/* Borrows the entry. */
typedef enum cairn_status catalog_visit_fn(struct listing *listing, json_t *entry);

/* Visits the selected layouts, or all with NULL, and ends the listing unless a visit fails. A
 * name selects every layout that has it. Selecting nothing is an error. */
enum cairn_status catalog_each(struct listing *listing, const char *selector,
                               catalog_visit_fn *visit);

/* The same entries as an array, for json_decref(), after a failure too. */
enum cairn_status catalog_select(struct invocation *run, const char *selector, json_t **entries);
/* The one that is selected, or with NULL the only one. For json_decref(). */
enum cairn_status catalog_choose(struct invocation *run, const char *selector, json_t **entry);
/* Likewise, but a file may have a layout that the store lacks. For layout_free(). */
enum cairn_status catalog_choose_any(struct invocation *run, const char *selector,
                                     struct layout **layout);
/* The one that the key names. For json_decref(). */
enum cairn_status catalog_choose_by_key(struct invocation *run, const struct key *key,
                                        json_t **entry);

/* The entry with this fingerprint, or NULL. */
const json_t *catalog_find(const json_t *entries, const char *fingerprint);

/* Needs a server. The cache is closed with the client. */
enum cairn_status catalog_open_key(struct invocation *run, const struct key *key,
                                   struct cairn_cache **cache);

#endif
