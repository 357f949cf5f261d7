/* The text of --help, made from the tables of commands and options. */
#ifndef CAIRN_TOOLS_COMMON_HELP_H
#define CAIRN_TOOLS_COMMON_HELP_H

#include "tools/common/cli.h"

void help_print_program(const struct program *program, const struct cli_option *globals);
void help_print_command(const struct program *program, const struct command *command,
                        const struct cli_option *globals);

#endif
