/* Parses a command line, runs the command, and turns its outcome into an exit status. */
#include "tools/common/cli.h"

#include "base/json.h"
#include "cluster/url.h"
#include "wire/auth.h"

#include <stdlib.h>
#include <string.h>

struct cli_parser {
    const struct program *program;
    const struct cli_option *globals;
    const struct command *command; /* NULL until its name has come */
    struct invocation run;
    bool help;
    bool version;
};

/* They last until the program ends, as its arguments do. */
static struct kept_text *expanded_paths;

static void print_program_help(const struct program *program, const struct cli_option *globals)
{
    printf("Usage: %s [OPTION]... COMMAND [ARGUMENT]...\n\n%s.\n\nCommands:\n", program->name,
           program->summary);
    for (const struct command *const *command = program->commands; *command; command++)
        printf("  %-12s %s\n", (*command)->name, (*command)->summary);
    puts("\nOptions, before or after the command:");
    option_table_print_help(globals, stdout);
    printf("\n%s COMMAND --help has a command's own options and an example.\n"
           "The exit status is 0 for success, 1 for a failure and 2 for a wrong command line.\n",
           program->name);
}

static void print_command_help(const struct program *program, const struct command *command,
                               const struct cli_option *globals)
{
    printf("Usage: %s %s%s%s\n\n%s.\n", program->name, command->name, *command->usage ? " " : "",
           command->usage, command->summary);
    if (command->details)
        puts(command->details);
    printf("\nExample:\n  %s\n\nOptions:\n", command->example);
    option_table_print_help(command->options, stdout);
    option_table_print_help(globals, stdout);
}

/* `unknown` is the option that the parser did not know, or NULL for any other mistake. */
static enum cairn_status refuse_line(struct cli_parser *parser, const char *unknown)
{
    for (const struct command *const *command = parser->program->commands;
         *command && unknown && !parser->command; command++) {
        const char *nearest;
        const struct cli_option *option =
            option_table_find(&(*command)->options, 1, unknown, &nearest);
        if (option)
            return MISUSE(&parser->run, "%s must come after a command that takes it, such as %s",
                          option->name, (*command)->name);
    }
    parser->run.misused = true;
    return CAIRN_INVALID;
}

static enum cairn_status take_command(struct cli_parser *parser, const char *name)
{
    if (strcmp(name, "help") == 0) {
        parser->help = true;
        return CAIRN_OK;
    }
    struct text_nearest nearest = {.given = name};
    for (const struct command *const *command = parser->program->commands; *command; command++) {
        text_nearest_consider(&nearest, (*command)->name);
        if (strcmp((*command)->name, name) == 0) {
            parser->command = *command;
            option_table_set_initial(parser->command->options);
            return CAIRN_OK;
        }
    }
    return MISUSE(&parser->run, "unknown command \"%.80s\"; the nearest is \"%s\"", name,
                  nearest.name);
}

/* A wrapper script may give one tenant and its caller another, and a purge must not guess. */
static bool take_tenant(const struct cli_option *option, const char *name, struct error *error)
{
    struct cli_parser *parser = option->custom;
    if (parser->run.tenant && strcmp(parser->run.tenant, name) != 0)
        return FAIL(error, false, "the command line names two different tenants");
    parser->run.tenant = name;
    parser->run.tenant_follows_command = parser->command != NULL;
    return auth_name_check((struct slice){(const uint8_t *)name, strlen(name)}, error) == CAIRN_OK;
}

/* The operands are gathered at the front of `arguments`, over those already read. */
static enum cairn_status parse(struct cli_parser *parser, char **arguments)
{
    struct invocation *run = &parser->run;
    run->operands = arguments;
    option_table_set_initial(parser->globals);
    struct command_line line = {
        .rest = arguments, .tables = {NULL, parser->globals}, .texts = &expanded_paths};
    for (char *operand; command_line_next(&line, &operand, &run->error);) {
        if (!operand)
            return CAIRN_OK;
        if (parser->command)
            run->operands[run->operand_count++] = operand;
        else if (take_command(parser, operand) != CAIRN_OK)
            return CAIRN_INVALID;
        line.tables[0] = parser->command ? parser->command->options : NULL;
    }
    return refuse_line(parser, line.unknown);
}

static enum cairn_status run_command(const struct command *command, struct invocation *run)
{
    struct error reason;
    if (!command)
        return MISUSE(run, "a command is missing");
    if (run->operand_count < command->operands_least)
        return MISUSE(run, "an argument is missing: %s %s", command->name, command->usage);
    if (run->operand_count > command->operands_most)
        return MISUSE(run, "unexpected argument \"%s\"", run->operands[command->operands_most]);
    for (size_t i = 0; command->operands_are_paths && i < run->operand_count; i++) {
        if (!(run->operands[i] = option_expand_path(run->operands[i], &expanded_paths, &reason)))
            return MISUSE(run, "%s", reason.text);
    }
    if (run->server && any_address_check(run->server, &reason) != CAIRN_OK)
        return MISUSE(run, "--server: %s", reason.text);
    enum cairn_status status = command->run(run);
    cairn_close(run->client);
    caveats_free(&run->caveats);
    return status;
}

static enum cairn_status dispatch(struct cli_parser *parser)
{
    if (parser->version)
        printf("%s %s\n", parser->program->name, CAIRN_VERSION);
    else if (parser->help && parser->command)
        print_command_help(parser->program, parser->command, parser->globals);
    else if (parser->help)
        print_program_help(parser->program, parser->globals);
    else
        return run_command(parser->command, &parser->run);
    return CAIRN_OK;
}

static int finish(struct cli_parser *parser, enum cairn_status status)
{
    struct invocation *run = &parser->run;
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == CAIRN_OK)
        status = FAIL(&run->error, CAIRN_SYSTEM_ERROR, "write to standard output: %m");
    if (status == CAIRN_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", parser->program->name, run->error.text);
    if (!run->misused)
        return EXIT_FAILURE;
    fprintf(stderr, "Try %s%s%s --help.\n", parser->program->name, parser->command ? " " : "",
            parser->command ? parser->command->name : "");
    return EXIT_USAGE;
}

int cli_main(const struct program *program, int count, char **arguments)
{
    struct cli_parser parser = {.program = program};
    const struct cli_option globals[] = {
        {"--server", "ADDRESS",
         "unix:PATH, tcp://HOST:PORT, tls://, rdma:// or etcd:// (default: $CAIRN_SERVER, else "
         "local)",
         .text = &parser.run.server},
        {"--tenant", "NAME",
         "Act for this tenant; another than the secret's needs the role operator",
         .custom = &parser, .parse = take_tenant},
        {"--json", NULL, "Print JSON instead of text", .flag = &parser.run.json},
        {"--timeout", "SECONDS", "The deadline of each call to the server", .initial = "60",
         .ms = &parser.run.timeout_ms},
        {"--version", NULL, "Print the version", .flag = &parser.version},
        {"--help", NULL, "Print this text", .alias = "-h", .flag = &parser.help},
        {0},
    };
    parser.globals = globals;
    enum cairn_status status = parse(&parser, arguments + (count > 0));
    return finish(&parser, status == CAIRN_OK ? dispatch(&parser) : status);
}

struct cairn_config cli_config(const struct invocation *run)
{
    return (struct cairn_config){.struct_bytes = sizeof(struct cairn_config),
                                 .timeout_ms = run->timeout_ms,
                                 .tenant = run->tenant};
}

/* A server lets an operator act for any name, so a misspelt one would look like an empty tenant. */
static enum cairn_status check_tenant(struct invocation *run)
{
    char *text = NULL;
    enum cairn_status status =
        cli_check(run, cairn_server_tenants(run->client, REPORT_OPTIONS(run, .flags = 0), &text));
    if (status != CAIRN_OK)
        return status;
    json_auto_t *tenants = json_loads(text, 0, NULL);
    cairn_free(text);
    struct text_nearest nearest = {.given = run->tenant};
    for (size_t i = 0; i < json_array_size(tenants); i++) {
        const char *name = field_text(json_array_get(tenants, i), "name");
        if (strcmp(name, run->tenant) == 0)
            return CAIRN_OK;
        text_nearest_consider(&nearest, name);
    }
    return FAIL(&run->error, CAIRN_INVALID,
                "the tenant \"%s\" has neither a secret nor a layout on any server that answers; "
                "the nearest is \"%s\"",
                run->tenant, nearest.name ? nearest.name : "");
}

enum cairn_status cli_connect(struct invocation *run)
{
    struct cairn_config config = cli_config(run);
    if (run->client)
        return CAIRN_OK;
    enum cairn_status status = cli_check(run, cairn_connect(run->server, &config, &run->client));
    if (status == CAIRN_OK && run->tenant && (status = check_tenant(run)) != CAIRN_OK) {
        cairn_close(run->client);
        run->client = NULL;
    }
    return status;
}

enum cairn_status cli_open(struct invocation *run, const char *layout_json,
                           struct cairn_cache **cache)
{
    enum cairn_status status = cli_connect(run);
    if (status != CAIRN_OK)
        return status;
    return cli_check(run, cairn_open(run->client, layout_json, NULL, 0, NULL, cache));
}

enum cairn_status cli_check_objects(struct invocation *run, enum cairn_status status,
                                    const struct cairn_object *objects, size_t count)
{
    status = cli_check(run, status);
    for (size_t i = 0; status == CAIRN_OK && i < count; i++) {
        enum cairn_status own = objects[i].status;
        if (own != CAIRN_OK)
            return FAIL(&run->error, own, "%s: %s", cairn_status_name(own),
                        *cairn_last_error() ? cairn_last_error() : cairn_status_text(own));
    }
    return status;
}
