/* cairnctl members */
#include "base/json.h"
#include "tools/cairnctl/commands.h"
#include "tools/common/output.h"

#include <stdio.h>

static const char *forgotten;

static const struct cli_option OPTIONS[] = {
    {"--forget", "ID",
     "Give up an absent member, by its id or address, so that deletes no longer need it",
     .text = &forgotten},
    {0},
};

static const struct column COLUMNS[] = {
    {"ID", "id", -16},
    {"STATE", "state", -11},
    {"PATH", "data_path", -6},
    {"OBJECTS", "objects", 9},
    {"RAM", "ram_bytes", 10},
    {"DISK", "disk_bytes", 10},
    {"SERVED", "get_bytes", 10},
    {"CAPACITY", "capacity_bytes", 10},
    {"ADDRESSES", "addresses", 0},
    {0},
};

static size_t count_up(const json_t *members)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *state = field_text(json_array_get(members, i), "state");
        count += strcmp(state, "unreachable") != 0 && strcmp(state, "away") != 0;
    }
    return count;
}

/* As text, the member's own status gives a few columns. */
static json_t *make_row(const struct invocation *run, json_t *member)
{
    json_t *status = json_object_get(member, "status");
    json_t *row = json_copy(member);
    if (!run->json && status) {
        json_object_update_missing(row, status);
        json_object_update_missing(row, json_object_get(status, "counters"));
    }
    return row;
}

static enum cairn_status list_members(struct invocation *run)
{
    json_auto_t *members = NULL;
    struct listing listing = {.run = run, .columns = COLUMNS};
    enum cairn_status status = report_fetch(run, cairn_members, &members);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(members); i++)
        status = listing_add(&listing, make_row(run, json_array_get(members, i)));
    if (status == CAIRN_OK)
        listing_end(&listing);
    for (size_t i = 0; !run->json && i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        if (!*field_text(member, "error"))
            continue;
        output_text("%s: %s", field_text(member, "id"), field_text(member, "error"));
        putchar('\n');
    }
    if (status == CAIRN_OK && json_array_size(members) > 0 && count_up(members) == 0)
        return FAIL(&run->error, CAIRN_UNAVAILABLE, "no member of the cluster answers");
    return status;
}

/* Lazily, since this is the command for a cluster in which no server answers. */
static enum cairn_status run_members(struct invocation *run)
{
    struct cairn_config config = cli_config(run);
    config.flags |= CAIRN_CONNECT_LAZY;
    enum cairn_status status = cli_check(run, cairn_connect(run->server, &config, &run->client));
    if (status != CAIRN_OK || !forgotten)
        return status == CAIRN_OK ? list_members(run) : status;
    status = cli_check(run, cairn_forget_member(run->client, forgotten, NULL));
    return status == CAIRN_OK
               ? output_record(run, json_pack("{ss ss}", "result", "forgotten", "id", forgotten))
               : status;
}

const struct command MEMBERS_COMMAND = {
    .name = "members",
    .usage = "[--forget ID]",
    .summary = "List a cluster's servers, with their state and use",
    .details = "A member is up, draining, retired, unreachable from here, or away: its lease in\n"
               "etcd has ended, or only the other members still know of it.\n"
               "One that is forgotten drops all its objects if it comes back.\n"
               "The exit status is 1 if there are members, and none is up.",
    .example = "cairnctl --server etcd://10.0.0.1:2379/chat members",
    .options = OPTIONS,
    .run = run_members,
};
