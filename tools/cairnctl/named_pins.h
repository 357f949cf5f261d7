/* What cairnctl pin and unpin do with --name. */
#ifndef CAIRN_TOOLS_CAIRNCTL_NAMED_PINS_H
#define CAIRN_TOOLS_CAIRNCTL_NAMED_PINS_H

#include "tools/cairnctl/store_reader.h"

/* With an empty boundary it renews the pin. */
enum cairn_status named_pin_set(struct invocation *run, const struct layout_reader *reader,
                                const char *name, struct slice boundary, uint32_t duration_s,
                                bool ignores_quota);
enum cairn_status named_pin_release(struct invocation *run, const struct layout_reader *reader,
                                    const char *name);

#endif
