/* What --layout names: a layout's file, a server's layout, or a saved `cairnctl --json layouts`. */
#ifndef CAIRN_TOOLS_BENCH_LAYOUT_SOURCE_H
#define CAIRN_TOOLS_BENCH_LAYOUT_SOURCE_H

#include "keys/layout.h"
#include "tools/common/cli.h"

#include <jansson.h>

/* `*entry` is what a server has said of the layout, or NULL for a file that states all sizes. Free
 * both after a failure too. */
enum cairn_status layout_source_read(struct invocation *run, const char *selector,
                                     struct layout **layout, json_t **entry);

#endif
