/* cairn-bench's commands. */
#ifndef CAIRN_TOOLS_BENCH_COMMANDS_H
#define CAIRN_TOOLS_BENCH_COMMANDS_H

#include "tools/common/cli.h"

extern const struct command REPLAY_COMMAND;
extern const struct command SWEEP_COMMAND;
extern const struct command SPREAD_COMMAND;
extern const struct command PREFIX_COMMAND;
extern const struct command HANDOFF_COMMAND;

#endif
