/* A program of several commands. A command is one struct, and an option is one row. */
#ifndef CAIRN_TOOLS_COMMON_CLI_H
#define CAIRN_TOOLS_COMMON_CLI_H

#include "base/command_line.h"
#include "tools/common/caveats.h"

#define CLI_LIST_MAX 31

/* The values of a tool's option that may be repeated. */
struct cli_list {
    const char *all[CLI_LIST_MAX];
    size_t count;
};

#define CLI_LIST(list) .text = (list).all, OPTION_LIST((list).all, (list).count)

/* One run of a command. */
struct invocation {
    const char *server;
    const char *tenant; /* NULL: the secret's own */
    bool tenant_follows_command;
    uint32_t timeout_ms;
    bool json;
    char **operands;
    size_t operand_count;
    struct cairn_client *client; /* after cli_connect(); closed, with its caches, at the end */
    struct caveats caveats;
    struct error error;
    bool misused; /* the failure lies in the command line */
};

struct command {
    const char *name;
    const char *usage; /* what follows the name */
    size_t operands_least;
    size_t operands_most;
    bool operands_are_paths; /* to expand; the functions of files.h do that themselves */
    const char *summary;
    const char *details; /* may be NULL */
    const char *example;
    const struct cli_option *options; /* may be NULL */
    /* Leaves the reason for a failure in `run->error`. */
    enum cairn_status (*run)(struct invocation *run);
};

struct program {
    const char *name;
    const char *summary;
    const struct command *const *commands; /* ends with NULL */
};

/* Like FAIL(), for a wrong command line. */
#define MISUSE(run, ...) ((run)->misused = true, FAIL(&(run)->error, CAIRN_INVALID, __VA_ARGS__))

/* Returns the exit status: 0, 1 for a failure, or 2 for a wrong command line. */
int cli_main(const struct program *program, int count, char **arguments);

/* What the command line says about connections. */
struct cairn_config cli_config(const struct invocation *run);
/* Connects once; later calls do nothing. It refuses a --tenant that no server knows. */
enum cairn_status cli_connect(struct invocation *run);
/* Connects, and opens the layout, which registers it. */
enum cairn_status cli_open(struct invocation *run, const char *layout_json,
                           struct cairn_cache **cache);

/* The options of a call that may go ahead without some members. cli_check() must follow it. */
#define REPORT_OPTIONS(run, ...)                                                                   \
    CAIRN_OPTIONS(.missing_members = &(run)->caveats.missing_text, __VA_ARGS__)

/* Passes a libcairn call's status on. Keeps its reason if it failed, and the members it lacked. */
static inline enum cairn_status cli_check(struct invocation *run, enum cairn_status status)
{
    if (run->caveats.missing_text)
        caveats_note_missing(&run->caveats, run->json);
    return status == CAIRN_OK ? CAIRN_OK : FAIL(&run->error, status, "%s", cairn_last_error());
}

/* Likewise for a batch call that has just returned, which also fails if one of its objects has. */
enum cairn_status cli_check_objects(struct invocation *run, enum cairn_status status,
                                    const struct cairn_object *objects, size_t count);

#endif
