/* The entries of cairn_server_layouts(), and how users name one of them. */
#ifndef CAIRN_TOOLS_COMMON_LAYOUT_ENTRIES_H
#define CAIRN_TOOLS_COMMON_LAYOUT_ENTRIES_H

#include "keys/layout.h"

#include <jansson.h>

/* These two drop the other entries from the array, and fail if none would be left. A selector is a
 * name, NAME#FINGERPRINT, a layout's file, or the start of a fingerprint. */
enum cairn_status layout_entries_select(json_t *entries, const char *selector, struct error *error);
enum cairn_status layout_entries_select_exact(json_t *entries, const char *name,
                                              const char *fingerprint, struct error *error);
/* Fails unless there is just one. It is for json_decref(). */
enum cairn_status layout_entries_take_only(json_t *entries, json_t **entry, struct error *error);

/* The layout is for layout_free(). */
enum cairn_status layout_entry_parse(const json_t *entry, struct layout **layout,
                                     struct error *error);

#endif
