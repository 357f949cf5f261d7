/* cairnctl purge, pin and unpin, which all act on a layout or on a part of its tree. */
#include "base/json.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/hash_prefix.h"
#include "tools/cairnctl/named_pins.h"
#include "tools/cairnctl/object.h"
#include "tools/cairnctl/tenant_purge.h"

#include <stdio.h>

typedef enum cairn_status change_fn(struct cairn_cache *, enum cairn_scope, const uint8_t *, size_t,
                                    const struct cairn_options *, struct cairn_tally *);

static const char *selector, *from, *to, *pin_name, *duration;
static bool is_dry_run, is_confirmed, ignores_quota;
static struct purge_choice choice;

/* clang-format off */
#define SCOPE_OPTIONS \
    {"--layout", "LAYOUT", "A name, a file, or the start of a fingerprint", .text = &selector}, \
    {"--from", "BOUNDARY", "Only this one and what continues it: a key, a hash or its start", \
     .text = &from}, \
    {"--dry-run", NULL, "Count, and change nothing", .alias = "-n", .flag = &is_dry_run}
#define UNPIN_OPTION_ROWS \
    SCOPE_OPTIONS, \
    {"--to", "BOUNDARY", "Only the prefix that ends at this one", .text = &to}, \
    {"--name", "NAME", "The pin with this name, which covers one hit", .text = &pin_name}
/* clang-format on */

static const struct cli_option PURGE_OPTIONS[] = {
    SCOPE_OPTIONS,
    {"--salt", "TEXT", "In all layouts, the prompts with this salt", CLI_LIST(choice.salts)},
    {"--salt-file", "FILE", "Likewise, with one salt a line; - is standard input",
     CLI_LIST(choice.salt_paths)},
    {"--untagged", NULL, "In all layouts, the prompts whose salt is not known",
     .flag = &choice.takes_untagged},
    {"--one-server", NULL, "For a salt or tenant: a proxy's address has only one server behind it",
     .flag = &choice.has_one_server},
    {"--yes", NULL, "Do not ask first", .alias = "-y", .flag = &is_confirmed},
    {0},
};
static const struct cli_option PIN_OPTIONS[] = {
    UNPIN_OPTION_ROWS,
    {"--for", "TIME", "With --name: when it expires, " DURATION_EXAMPLES "; or unlimited",
     .text = &duration},
    {"--no-quota", NULL, "With --name: go beyond the tenant's quota, as an admin may",
     .flag = &ignores_quota},
    {0},
};
static const struct cli_option UNPIN_OPTIONS[] = {UNPIN_OPTION_ROWS, {0}};

struct scope_target {
    struct layout_reader reader;
    enum cairn_scope scope;
    uint8_t hash[CAIRN_HASH_BYTES_MAX];
    size_t hash_bytes;
};

static enum cairn_status find_by_key(struct invocation *run, const char *text,
                                     struct scope_target *target)
{
    struct key key;
    enum cairn_status status = object_resolve(run, text, selector, &key, &target->reader);
    if (status == CAIRN_OK)
        memcpy(target->hash, key.hash, target->hash_bytes = key.hash_bytes);
    return status;
}

static void consider_boundary(void *search, const struct cairn_boundary *boundary)
{
    hash_prefix_consider(search, (struct slice){boundary->hash, boundary->hash_bytes});
}

/* Only the server can tell a whole hash from the start of a longer one. A dry run of an unpin asks
 * it, since that changes nothing and no limit refuses it. */
static bool is_whole_hash(const char *digits, struct scope_target *target)
{
    target->hash_bytes = strlen(digits) / 2;
    return hash_length_is_valid(target->hash_bytes) &&
           hex_parse(target->hash, digits, strlen(digits)) &&
           cairn_unpin(target->reader.cache, CAIRN_SCOPE_TO, target->hash, target->hash_bytes,
                       CAIRN_OPTIONS(.flags = CAIRN_DRY_RUN), NULL) != CAIRN_MISS;
}

static enum cairn_status find_by_digits(struct invocation *run, const char *digits,
                                        struct scope_target *target)
{
    if (is_whole_hash(digits, target))
        return CAIRN_OK;
    struct hash_prefix_search search = {.digits = digits};
    enum cairn_status status =
        layout_reader_each_boundary(run, &target->reader, consider_boundary, &search);
    memcpy(target->hash, search.hash, target->hash_bytes = search.hash_bytes);
    return status == CAIRN_OK ? hash_prefix_outcome(&search, &run->error) : status;
}

static enum cairn_status find_target(struct invocation *run, struct scope_target *target)
{
    const char *boundary = from ? from : to;
    *target = (struct scope_target){.scope = from ? CAIRN_SCOPE_FROM
                                             : to ? CAIRN_SCOPE_TO
                                                  : CAIRN_SCOPE_LAYOUT};
    if (from && to)
        return MISUSE(run, "give --from or --to, not both");
    if (boundary && strchr(boundary, '@'))
        return find_by_key(run, boundary, target);
    if (!selector)
        return MISUSE(run, "--layout is missing");
    json_auto_t *entry = NULL;
    enum cairn_status status = catalog_choose(run, selector, &entry);
    if (status == CAIRN_OK)
        status = layout_reader_open(run, entry, &target->reader);
    return status == CAIRN_OK && boundary ? find_by_digits(run, boundary, target) : status;
}

static enum cairn_status apply(struct invocation *run, const struct scope_target *target,
                               change_fn *change, bool only_counts, struct cairn_tally *tally)
{
    caveats_forget_missing(&run->caveats);
    enum cairn_status status = cli_check(
        run, change(target->reader.cache, target->scope, target->hash, target->hash_bytes,
                    REPORT_OPTIONS(run, .flags = only_counts ? CAIRN_DRY_RUN : 0), tally));
    caveats_note_proxies(&run->caveats, run->client, run->json);
    return status;
}

static enum cairn_status confirm(struct invocation *run, const struct scope_target *target)
{
    struct cairn_tally tally;
    enum cairn_status status = apply(run, target, cairn_purge_scope, true, &tally);
    if (status != CAIRN_OK)
        return status;
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hash, target->hash, target->hash_bytes);
    char whose[LAYOUT_NAME_BYTES_MAX + 64];
    snprintf(whose, sizeof whose, "%s#%.8s%s%.16s", target->reader.layout->name,
             target->reader.layout->fingerprint_hex, *hash ? ", from the boundary " : "", hash);
    return purge_confirm(run, tally, whose);
}

static enum cairn_status change_target(struct invocation *run, change_fn *change,
                                       const char *result)
{
    struct scope_target target;
    struct cairn_tally tally;
    enum cairn_status status = find_target(run, &target);
    if (status == CAIRN_OK && change == cairn_purge_scope && !is_dry_run && !is_confirmed)
        status = confirm(run, &target);
    if (status == CAIRN_OK)
        status = apply(run, &target, change, is_dry_run, &tally);
    if (status == CAIRN_OK) {
        json_t *record = json_pack("{ss ss ss}", "result", is_dry_run ? "dry_run" : result,
                                   "layout", target.reader.layout->name, "fingerprint",
                                   target.reader.layout->fingerprint_hex);
        record =
            with_hash(record, to ? "to" : "from", (struct slice){target.hash, target.hash_bytes});
        record = with_count(record, "objects", tally.objects);
        status = output_record(run, with_count(record, "object_bytes", tally.bytes));
    }
    layout_reader_close(&target.reader);
    return status;
}

static enum cairn_status purge(struct invocation *run)
{
    bool has_tags = purge_choice_has_tags(&choice);
    if (has_tags && (selector || from))
        return MISUSE(run, "a purge by salt covers all layouts, so leave out --layout and --from");
    if (selector || from)
        return change_target(run, cairn_purge_scope, "purged");
    if (!has_tags && !run->tenant_follows_command)
        return MISUSE(run, "--layout is missing; or give --salt, --salt-file or --untagged; or to "
                           "delete all that a tenant has, give --tenant after purge");
    choice.is_dry_run = is_dry_run;
    choice.is_confirmed = is_confirmed;
    return purge_all_layouts(run, &choice);
}

/* A duration of 0 releases the pin. */
static enum cairn_status change_named_pin(struct invocation *run, uint32_t duration_s)
{
    if (from || is_dry_run)
        return MISUSE(run, "--name goes with neither --from nor --dry-run");
    struct scope_target target;
    enum cairn_status status = find_target(run, &target);
    if (status == CAIRN_OK && duration_s == 0)
        status = named_pin_release(run, &target.reader, pin_name);
    else if (status == CAIRN_OK)
        status = named_pin_set(run, &target.reader, pin_name,
                               (struct slice){target.hash, target.hash_bytes}, duration_s,
                               ignores_quota);
    layout_reader_close(&target.reader);
    return status;
}

static enum cairn_status pin(struct invocation *run)
{
    if (!pin_name)
        return duration || ignores_quota ? MISUSE(run, "--for and --no-quota go with --name")
                                         : change_target(run, cairn_pin, "pinned");
    uint32_t duration_s = CAIRN_PIN_FOREVER;
    if (!duration ||
        (strcasecmp(duration, "unlimited") != 0 && !duration_parse(duration, &duration_s)))
        return MISUSE(run, "--name needs --for with a time " DURATION_EXAMPLES ", or unlimited");
    return change_named_pin(run, duration_s);
}

static enum cairn_status unpin(struct invocation *run)
{
    if (pin_name)
        return to ? MISUSE(run, "give --name or --to, not both") : change_named_pin(run, 0);
    return change_target(run, cairn_unpin, "unpinned");
}

const struct command PURGE_COMMAND = {
    .name = "purge",
    .usage = "--layout LAYOUT [--from BOUNDARY] | --salt TEXT | --tenant NAME [--dry-run] [--yes]",
    .summary = "Delete the objects of a layout, a branch, an end user or a tenant, for good",
    .details = "Asks first. Deletes pinned objects too, and voids the puts under way.\n"
               "--tenant alone deletes all that the tenant has; with the others it says whose.\n"
               "--from is refused where the server cannot know what continues the boundary.",
    .example = "cairnctl purge --layout qwen3-next-80b --from 9f2c41d07be35a86 --dry-run",
    .options = PURGE_OPTIONS,
    .run = purge,
};

const struct command PIN_COMMAND = {
    .name = "pin",
    .usage =
        "--layout LAYOUT [--from BOUNDARY | --to BOUNDARY] [--name NAME --for TIME] [--dry-run]",
    .summary = "Protect what is stored now from eviction, also after a restart",
    .details =
        "--from also pins the prefix before it. Pins may take half of the disk, or without\n"
        "one half of the RAM.\n"
        "--name with --to pins only the hit there, for a time. Without --to it renews the pin.",
    .example = "cairnctl pin --layout qwen3-next-80b --to 9f2c41d07be35a86",
    .options = PIN_OPTIONS,
    .run = pin,
};

const struct command UNPIN_COMMAND = {
    .name = "unpin",
    .usage = "--layout LAYOUT [--from BOUNDARY | --to BOUNDARY | --name NAME] [--dry-run]",
    .summary = "Undo a pin",
    .details = "Undoes the pin that was made with the same options, and leaves all others whole.\n"
               "Without such a pin, it unpins the prompts that end within the scope.\n"
               "Only --name ends a named pin.",
    .example = "cairnctl unpin --layout qwen3-next-80b",
    .options = UNPIN_OPTIONS,
    .run = unpin,
};
