/* cairnctl keys and cairnctl inspect, which describe objects in the same way. */
#include "base/json.h"
#include "base/xxh3.h"
#include "storage/disk/records.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/hash_prefix.h"
#include "tools/cairnctl/object.h"
#include "tools/cairnctl/usable_objects.h"

#include <inttypes.h>
#include <limits.h>

#define ANY UINT64_MAX

/* A tier's index among the choices of --tier, plus 1, is its flags. */
_Static_assert(CAIRN_INFO_IN_RAM == 1 && CAIRN_INFO_ON_DISK == 2, "see --tier");

static const char *selector, *hash_digits;
static uint64_t only_group = ANY, only_shard = ANY;
static unsigned only_tier = UINT_MAX;

static const struct cli_option KEYS_OPTIONS[] = {
    SELECTOR_OPTION(selector),
    {"--group", "N", "Only this group", .count = &only_group, .allows_zero = true,
     .most = UINT32_MAX},
    {"--shard", "N", "Only this shard", .count = &only_shard, .allows_zero = true,
     .most = UINT32_MAX},
    {"--tier", "TIER", "Only those in ram, on disk, or in ram+disk", .choice = &only_tier,
     .choices = {"ram", "disk", "ram+disk"}},
    {"--hash", "HEX", "Only hashes that start with these digits", .alias = "--hash-prefix",
     .text = &hash_digits},
    STOPPED_OPTIONS,
    {0},
};

static const struct cli_option INSPECT_OPTIONS[] = {
    {"--layout", "LAYOUT", "For a key of vLLM's that several layouts have", .text = &selector},
    STOPPED_OPTIONS,
    {0},
};

static const struct column COLUMNS[] = {
    {"KIND", "kind", -9},
    {"END_TOKEN", "end_token", 9},
    {"BYTES", "bytes", 10},
    {"TIER", "tier", -8},
    {"USABLE", "usable", -6},
    {"KEY", "key", 0},
    {0},
};

struct object_listing {
    struct invocation *run;
    struct listing *listing;
    struct layout_reader reader;
    struct tree_copy tree;
    enum cairn_status status;
};

static const char *tier_name(uint32_t flags)
{
    if (flags & CAIRN_INFO_ON_DISK)
        return flags & CAIRN_INFO_IN_RAM ? "ram+disk" : "disk";
    return "ram";
}

static struct key_text format_key(const struct layout *layout, const struct cairn_info *info)
{
    struct key key = {.fingerprint = layout->fingerprint,
                      .group = info->group,
                      .shard = info->shard,
                      .hash_bytes = info->hash_bytes};
    memcpy(key.name, layout->name, sizeof key.name);
    memcpy(key.hash, info->hash, info->hash_bytes);
    return key_format(&key);
}

/* NULL for what takes no part in hits, or has come since the tree was fetched. The tree is fetched
 * for the first object that needs it. */
static const struct boundary *find_boundary(struct object_listing *view,
                                            const struct cairn_info *info)
{
    const struct layout *layout = view->reader.layout;
    if (info->end_token == 0 || info->group >= layout->group_count ||
        layout->groups[info->group].need.form == NEED_NOTHING)
        return NULL;
    if (!view->tree.by_hash)
        view->status = usable_objects_load(view->run, &view->reader, &view->tree);
    struct slice hash = {info->hash, info->hash_bytes};
    const struct boundary *one =
        view->status == CAIRN_OK ? tree_copy_find(&view->tree, hash) : NULL;
    return one && one->end_token != 0 ? one : NULL;
}

/* An object in doubt counts as usable, since a script may delete those that are not. */
static json_t *with_usable(json_t *row, const struct boundary *one, uint32_t group)
{
    if (!one)
        return with_text(with_text(row, "usable", NULL), "usable_is_certain", NULL);
    bool may_be_needed = one->possible_groups & group_bit(group);
    bool is_needed = one->usable_groups & group_bit(group);
    row = with_field(row, "usable", json_boolean(may_be_needed));
    return with_field(row, "usable_is_certain", json_boolean(may_be_needed == is_needed));
}

static json_t *with_tag(json_t *row, uint64_t tag)
{
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, tag);
    return with_text(row, "tag",
                     tag == CAIRN_TAG_NONE      ? NULL
                     : tag == CAIRN_TAG_NO_SALT ? "no_salt"
                                                : digits);
}

/* NULL, with the cause in the listing's status, on failure. */
static json_t *describe(struct object_listing *view, const struct cairn_info *info, uint64_t tag,
                        bool has_checksum)
{
    const struct layout *layout = view->reader.layout;
    char checksum[17];
    snprintf(checksum, sizeof checksum, "%016" PRIx64, info->checksum);
    uint64_t now_s = (uint64_t)time(NULL);
    json_t *row = json_pack("{ss ss ss}", "key", format_key(layout, info).text, "layout",
                            layout->name, "fingerprint", layout->fingerprint_hex);
    row = with_count(with_count(row, "group", info->group), "shard", info->shard);
    row = with_text(row, "kind",
                    info->group < layout->group_count
                        ? group_kind_name(layout->groups[info->group].kind)
                        : NULL);
    row = with_hash(row, "hash", (struct slice){info->hash, info->hash_bytes});
    row =
        with_field(row, "end_token", info->end_token ? json_integer(info->end_token) : json_null());
    row = with_hash(row, "parent", (struct slice){info->parent, info->parent_bytes});
    row = with_count(row, "bytes", info->bytes);
    if (info->packed_bytes)
        row = with_count(row, "packed_bytes", info->packed_bytes);
    row = with_text(row, "checksum", has_checksum ? checksum : NULL);
    row = with_text(row, "tier", tier_name(info->flags));
    row = with_field(row, "held", json_boolean(info->flags & CAIRN_INFO_HELD));
    row = with_field(row, "pinned",
                     json_boolean(info->flags & (CAIRN_INFO_PINNED | CAIRN_INFO_NAMED_PIN)));
    row = with_time(row, "stored_at", info->stored_at_s);
    row = with_count(row, "age_s", now_s - MIN(now_s, info->stored_at_s));
    row = with_tag(row, tag);
    row = with_count(row, "gets", info->gets);
    row = with_usable(row, find_boundary(view, info), info->group);
    if (view->status == CAIRN_OK && !row)
        view->status = FAIL_NO_MEMORY(&view->run->error);
    if (view->status != CAIRN_OK)
        json_decrefp(&row);
    return row;
}

static bool passes_filter(const struct cairn_info *info)
{
    uint32_t tier_flags = only_tier == UINT_MAX ? 0 : only_tier + 1;
    return (only_group == ANY || info->group == only_group) &&
           (only_shard == ANY || info->shard == only_shard) &&
           (info->flags & tier_flags) == tier_flags &&
           (!hash_digits ||
            hash_has_prefix((struct slice){info->hash, info->hash_bytes}, hash_digits));
}

static void list_object(void *context, const struct cairn_info *info, uint64_t tag)
{
    struct object_listing *view = context;
    if (view->status != CAIRN_OK || !passes_filter(info))
        return;
    json_t *row = describe(view, info, tag, info->flags & CAIRN_INFO_ON_DISK);
    if (row)
        view->status = listing_add(view->listing, row);
}

static enum cairn_status list_layout(struct listing *listing, json_t *entry)
{
    struct object_listing view = {.run = listing->run, .listing = listing};
    enum cairn_status status = layout_reader_open(listing->run, entry, &view.reader);
    if (status == CAIRN_OK)
        status =
            layout_reader_each_object(listing->run, &view.reader, list_object, &view, &view.status);
    tree_copy_free(&view.tree);
    layout_reader_close(&view.reader);
    return status;
}

static enum cairn_status list_keys(struct invocation *run)
{
    if (hash_digits && hash_digits[strspn(hash_digits, "0123456789abcdefABCDEF")])
        return MISUSE(run, "--hash: \"%s\" is not hex", hash_digits);
    return catalog_each(&(struct listing){.run = run, .columns = COLUMNS}, selector, list_layout);
}

const struct command KEYS_COMMAND = {
    .name = "keys",
    .usage = "[--layout LAYOUT] [--group N] [--shard N] [--tier TIER] [--hash HEX]",
    .summary = "List the stored objects, in no particular order",
    .details = "A key is NAME#FINGERPRINT@shard:S@group:G@HEX. USABLE says whether a hit needs it.",
    .example = "cairnctl keys --layout qwen3-next-80b --group 0 --tier disk",
    .options = KEYS_OPTIONS,
    .run = list_keys,
};

/* The server makes a checksum only as it writes an object to the disk, and of the stored bytes. */
static enum cairn_status compute_checksum(struct invocation *run, struct found_object *found)
{
    uint64_t bytes = found->info.bytes;
    uint64_t checksums[OBJECT_BYTES_MAX / PIECE_BYTES];
    uint8_t *contents = bytes <= OBJECT_BYTES_MAX ? malloc(MAX(bytes, 1)) : NULL;
    if (!contents)
        return FAIL_NO_MEMORY(&run->error);
    enum cairn_status status = layout_reader_read(
        run, &found->reader, &found->key,
        (struct cairn_segment){.address = contents, .bytes = bytes}, CAIRN_NO_USE);
    for (uint64_t at = 0; status == CAIRN_OK && at < bytes; at += PIECE_BYTES)
        checksums[at / PIECE_BYTES] = XXH3_64bits(contents + at, MIN(PIECE_BYTES, bytes - at));
    if (status == CAIRN_OK)
        found->info.checksum = checksums_digest(checksums, bytes);
    free(contents);
    return status;
}

static enum cairn_status inspect(struct invocation *run)
{
    struct found_object found;
    enum cairn_status status = object_find(run, run->operands[0], selector, &found);
    struct object_listing view = {.run = run, .reader = found.reader};
    if (status == CAIRN_OK && (!(found.info.flags & CAIRN_INFO_ON_DISK) || found.info.packed_bytes))
        status = compute_checksum(run, &found);
    json_t *record = status == CAIRN_OK ? describe(&view, &found.info, found.tag, true) : NULL;
    if (status == CAIRN_OK)
        status = record ? output_record(run, record) : view.status;
    tree_copy_free(&view.tree);
    layout_reader_close(&found.reader);
    return status;
}

const struct command INSPECT_COMMAND = {
    .name = "inspect",
    .usage = "KEY",
    .operands_least = 1,
    .operands_most = 1,
    .summary = "Show an object's position, size, checksum, tier, age and use",
    .details = "The key may also be as vLLM logs it. This does not count as a use for eviction.\n"
               "Exits with 1 if nothing is stored under the key.",
    .example = "cairnctl inspect " EXAMPLE_KEY,
    .options = INSPECT_OPTIONS,
    .run = inspect,
};
