/* cairnctl keys and cairnctl inspect, which describe objects in the same way. */
#include "base/text.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/object.h"

#include <string.h>
#include <time.h>

static const char *selector;

static const struct cli_option OPTIONS[] = {SELECTOR_OPTION(selector), {0}};

static const struct column COLUMNS[] = {
    {"KIND", "kind", -9},   {"END_TOKEN", "end_token", 9},
    {"BYTES", "bytes", 10}, {"TIER", "tier", -8},
    {"KEY", "key", 0},      {0},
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

static json_t *describe(const struct layout *layout, const struct cairn_info *info)
{
    struct key_text key = format_key(layout, info);
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    char parent[sizeof hash];
    hex_format(hash, info->hash, info->hash_bytes);
    hex_format(parent, info->parent, info->parent_bytes);
    char stored_at[32] = "";
    struct tm utc;
    if (gmtime_r(&(time_t){(time_t)info->stored_at_s}, &utc))
        strftime(stored_at, sizeof stored_at, "%Y-%m-%dT%H:%M:%SZ", &utc);
    const char *kind = info->group < layout->group_count
                           ? group_kind_name(layout->groups[info->group].kind)
                           : NULL;
    /* clang-format off */
    return json_pack("{ss ss ss sI sI ss? ss so ss? sI ss sb ss sI}",
                     "key", key.text,
                     "layout", layout->name,
                     "fingerprint", layout->fingerprint_hex,
                     "group", (json_int_t)info->group,
                     "shard", (json_int_t)info->shard,
                     "kind", kind,
                     "hash", hash,
                     "end_token", info->end_token ? json_integer(info->end_token) : json_null(),
                     "parent", info->parent_bytes ? parent : NULL,
                     "bytes", (json_int_t)info->bytes,
                     "tier", tier_name(info->flags),
                     "held", (info->flags & CAIRN_INFO_HELD) != 0,
                     "stored_at", stored_at,
                     "gets", (json_int_t)info->gets);
    /* clang-format on */
}

static enum cairn_status layout_of(struct invocation *run, const struct cairn_cache *cache,
                                   struct layout **layout)
{
    const char *json = cairn_cache_layout(cache);
    return layout_parse(json, strlen(json), layout, &run->error);
}

static enum cairn_status list_pages(struct listing *listing, struct cairn_cache *cache,
                                    const struct layout *layout)
{
    uint64_t cursor = 0;
    enum cairn_status status;
    do {
        struct cairn_page *page;
        status = cli_check(listing->run, cairn_list(cache, cursor, NULL, &page));
        if (status != CAIRN_OK)
            break;
        for (size_t i = 0; status == CAIRN_OK && i < page->count; i++)
            status = listing_add(listing, describe(layout, &page->infos[i]));
        cursor = page->cursor;
        cairn_free(page);
    } while (status == CAIRN_OK && cursor != 0);
    return status;
}

static enum cairn_status list_layout(struct listing *listing, json_t *entry)
{
    struct cairn_cache *cache = NULL;
    struct layout *layout = NULL;
    enum cairn_status status = catalog_open(listing->run, entry, &cache);
    if (status == CAIRN_OK)
        status = layout_of(listing->run, cache, &layout);
    if (status == CAIRN_OK)
        status = list_pages(listing, cache, layout);
    layout_free(layout);
    cairn_cache_close(cache);
    return status;
}

static enum cairn_status list_keys(struct invocation *run)
{
    return catalog_each(&(struct listing){run, COLUMNS}, selector, list_layout);
}

const struct command KEYS_COMMAND = {
    .name = "keys",
    .usage = "[--layout LAYOUT]",
    .summary = "List the stored objects, in no particular order",
    .details = "A key is NAME#FINGERPRINT@shard:S@group:G@HEX.",
    .example = "cairnctl keys --layout qwen3-next-80b",
    .options = OPTIONS,
    .run = list_keys,
};

static enum cairn_status inspect(struct invocation *run)
{
    struct found_object found;
    struct layout *layout = NULL;
    enum cairn_status status = object_find(run, run->operands[0], &found);
    if (status == CAIRN_OK)
        status = layout_of(run, found.cache, &layout);
    if (status == CAIRN_OK)
        status = output_record(run, describe(layout, &found.info));
    layout_free(layout);
    return status;
}

const struct command INSPECT_COMMAND = {
    .name = "inspect",
    .usage = "KEY",
    .operands_least = 1,
    .operands_most = 1,
    .summary = "Show an object's position, size, tier, age and use",
    .details = "This is not a use of the object. Exits with 1 if nothing is stored under the key.",
    .example = "cairnctl inspect " EXAMPLE_KEY,
    .run = inspect,
};
