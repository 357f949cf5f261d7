/* Signs of different chain roots. The server sees no tokens, so only a layout can prove one. */
#include "tools/cairnctl/chain_root_check.h"

#include "base/json.h"
#include "tools/cairnctl/catalog.h"
#include "tools/common/layout_entries.h"

#include <inttypes.h>
#include <stdio.h>

/* Fewer may well be new prompts. */
#define UNKNOWN_STARTS_MIN 3

static uint64_t family_of(const json_t *entry)
{
    struct layout *layout = NULL;
    layout_entry_parse(entry, &layout, &(struct error){0});
    uint64_t family = layout ? layout->family : 0;
    layout_free(layout);
    return family;
}

static bool is_in_use(const json_t *entry)
{
    return field_count(entry, "objects") + field_count(entry, "lookups") > 0;
}

static json_t *with_differing_layouts(json_t *found, const json_t *layouts)
{
    json_t *first_of_family = json_object();
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        json_t *entry = json_array_get(layouts, i);
        char family[17];
        snprintf(family, sizeof family, "%" PRIx64, is_in_use(entry) ? family_of(entry) : 0);
        const json_t *first = json_object_get(first_of_family, family);
        if (first)
            found = with_item(found, json_sprintf("The layouts %s#%.8s and #%.8s have a different "
                                                  "chain root and are otherwise the same.",
                                                  field_text(entry, "name"),
                                                  field_text(first, "fingerprint"),
                                                  field_text(entry, "fingerprint")));
        else if (strcmp(family, "0") != 0)
            json_object_set(first_of_family, family, entry);
    }
    json_decref(first_of_family);
    return found;
}

/* A process has many connections, each with a port of its own. */
static int client_length(const json_t *lookup)
{
    const char *client = field_text(lookup, "client");
    const char *port = strstr(client, " port ");
    return (int)(port ? (size_t)(port - client) : strlen(client));
}

static bool is_same_client(const json_t *one, const json_t *other)
{
    int length = client_length(one);
    return length == client_length(other) &&
           strncmp(field_text(one, "client"), field_text(other, "client"), (size_t)length) == 0 &&
           strcmp(field_text(one, "client_name"), field_text(other, "client_name")) == 0 &&
           strcmp(field_text(one, "fingerprint"), field_text(other, "fingerprint")) == 0;
}

/* 0 if its asker has an earlier entry, or has ever found something. */
static size_t count_unknown_starts(const json_t *lookups, size_t first)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(lookups); i++) {
        const json_t *lookup = json_array_get(lookups, i);
        if (!is_same_client(lookup, json_array_get(lookups, first)))
            continue;
        bool start_is_unknown = json_is_true(json_object_get(lookup, "start_is_unknown"));
        if (i < first || (!start_is_unknown && field_count(lookup, "possible_tokens") > 0))
            return 0;
        count += start_is_unknown;
    }
    return count;
}

json_t *chain_root_check(const json_t *layouts, const json_t *lookups)
{
    json_t *found = with_differing_layouts(json_array(), layouts);
    for (size_t i = 0; i < json_array_size(lookups); i++) {
        const json_t *lookup = json_array_get(lookups, i);
        const char *name = field_text(lookup, "client_name");
        size_t count = count_unknown_starts(lookups, i);
        if (count >= UNKNOWN_STARTS_MIN &&
            field_count(catalog_find(layouts, field_text(lookup, "fingerprint")), "objects") > 0)
            found = with_item(
                found,
                json_sprintf("None of the last %zu lookups of %.*s%s%s%s found even its first "
                             "block in %s#%.8s. Unless all those prompts were new, it has a "
                             "different chain root than the engines that stored there.",
                             count, client_length(lookup), field_text(lookup, "client"),
                             *name ? " (" : "", name, *name ? ")" : "",
                             field_text(lookup, "layout"), field_text(lookup, "fingerprint")));
    }
    return found;
}
