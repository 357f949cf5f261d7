/* cairnctl layouts and cairnctl fingerprint */
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"
#include "tools/common/files.h"

static const char *selector;

static const struct cli_option OPTIONS[] = {
    SELECTOR_OPTION(selector), ALL_TENANTS_OPTION, STOPPED_OPTIONS, {0}};

/* All but the first, unless the listing covers every tenant. */
static const struct column COLUMNS[] = {
    {"TENANT", "tenant", -16},
    {"FINGERPRINT", "fingerprint", -2 * CAIRN_FINGERPRINT_BYTES},
    {"OBJECTS", "objects", 9},
    {"RAM", "ram_bytes", 10},
    {"DISK", "disk_bytes", 10},
    {"NAME", "name", 0},
    {0},
};

static enum cairn_status list_layout(struct listing *listing, json_t *entry)
{
    return listing_add(listing, json_incref(entry));
}

static enum cairn_status list_layouts(struct invocation *run)
{
    struct listing listing = {.run = run, .columns = &COLUMNS[catalog_has_all_tenants ? 0 : 1]};
    return catalog_each(&listing, selector, list_layout);
}

const struct command LAYOUTS_COMMAND = {
    .name = "layouts",
    .usage = "[--layout LAYOUT] [--all-tenants]",
    .summary = "List the server's layouts and what each holds",
    .details = "With --json, each comes with its definition and its shards' sizes.",
    .example = "cairnctl --json layouts --layout qwen3-next-80b",
    .options = OPTIONS,
    .run = list_layouts,
};

static enum cairn_status show_fingerprint(struct invocation *run)
{
    struct layout *layout;
    enum cairn_status status = file_read_layout(run->operands[0], &layout, &run->error);
    if (status != CAIRN_OK)
        return status;
    if (run->json)
        status = output_json(run, json_pack("{ss ss}", "name", layout->name, "fingerprint",
                                            layout->fingerprint_hex));
    else
        printf("%s#%s\n", layout->name, layout->fingerprint_hex);
    layout_free(layout);
    return status;
}

const struct command FINGERPRINT_COMMAND = {
    .name = "fingerprint",
    .usage = "FILE",
    .operands_least = 1,
    .operands_most = 1,
    .summary = "Check a layout file, and print the NAME#FINGERPRINT that starts its keys",
    .details = "Needs no server.",
    .example = "cairnctl fingerprint layouts/qwen3-next-80b.json",
    .run = show_fingerprint,
};
