/* cairnctl's commands, in the order of its help. A new one is a struct and a row here. */
#ifndef CAIRN_TOOLS_CAIRNCTL_COMMANDS_H
#define CAIRN_TOOLS_CAIRNCTL_COMMANDS_H

#include "tools/common/cli.h"

/* clang-format off */
#define COMMANDS(X) \
    X(STATUS_COMMAND) \
    X(TOP_COMMAND) \
    X(MEMBERS_COMMAND) \
    X(DRAIN_COMMAND) \
    X(COPY_COMMAND) \
    X(LAYOUTS_COMMAND) \
    X(FINGERPRINT_COMMAND) \
    X(KEYS_COMMAND) \
    X(INSPECT_COMMAND) \
    X(EXPLAIN_COMMAND) \
    X(MISSES_COMMAND) \
    X(RECORD_COMMAND) \
    X(TREE_COMMAND) \
    X(USAGE_COMMAND) \
    X(GET_COMMAND) \
    X(PUT_COMMAND) \
    X(DELETE_COMMAND) \
    X(PURGE_COMMAND) \
    X(PIN_COMMAND) \
    X(UNPIN_COMMAND) \
    X(PINS_COMMAND) \
    X(FLUSH_COMMAND) \
    X(DOCTOR_COMMAND) \
    X(VERIFY_COMMAND)
/* clang-format on */

#define X(name) extern const struct command name;
COMMANDS(X)
#undef X

#endif
