/* The text of --help, made from the tables of commands and options. */
#include "tools/common/help.h"

#include <stdio.h>

static void print_options(const struct cli_option *table)
{
    for (const struct cli_option *option = table; option && option->name; option++) {
        printf("  %s", option->name);
        if (option->alias)
            printf(", %s", option->alias);
        if (option->placeholder)
            printf(" %s", option->placeholder);
        if (option->initial)
            printf(" (default: %s)", option->initial);
        printf("\n      %s\n", option->help);
    }
}

void help_print_program(const struct program *program, const struct cli_option *globals)
{
    printf("Usage: %s [OPTION]... COMMAND [ARGUMENT]...\n\n%s.\n\nCommands:\n", program->name,
           program->summary);
    for (const struct command *const *command = program->commands; *command; command++)
        printf("  %-12s %s\n", (*command)->name, (*command)->summary);
    puts("\nOptions, before or after the command:");
    print_options(globals);
    printf("\n%s COMMAND --help has a command's own options and an example.\n"
           "The exit status is 0 for success, 1 for a failure and 2 for a wrong command line.\n",
           program->name);
}

void help_print_command(const struct program *program, const struct command *command,
                        const struct cli_option *globals)
{
    printf("Usage: %s %s%s%s\n\n%s.\n", program->name, command->name, *command->usage ? " " : "",
           command->usage, command->summary);
    if (command->details)
        puts(command->details);
    printf("\nExample:\n  %s\n\nOptions:\n", command->example);
    print_options(command->options);
    print_options(globals);
}
