/* Parses and validates layouts. */
#include "keys/layout.h"

#include "base/text.h"
#include "keys/fingerprint.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    const char *fields[7];
} KINDS[] = {
    [GROUP_ATTENTION] = {"attention", {"kind", "block_tokens", "shards", "bytes", "lookahead"}},
    [GROUP_RECURRENT] = {"recurrent", {"kind", "block_tokens", "shards", "bytes"}},
    [GROUP_WINDOW] = {"window",
                      {"kind", "block_tokens", "shards", "bytes", "window_tokens", "lookahead"}},
    [GROUP_CHUNKED] = {"chunked", {"kind", "block_tokens", "shards", "bytes", "chunk_tokens"}},
    [GROUP_BLOB] = {"blob", {"kind", "shards"}},
};

static const char *const LAYOUT_FIELDS[] = {"name",         "identity", "unit_tokens",
                                            "align_tokens", "groups",   NULL};

const char *group_kind_name(enum group_kind kind)
{
    return KINDS[kind].name;
}

/* Sets the text and yields false. */
#define REFUSE(error, ...) FAIL((error), false, __VA_ARGS__)

/* A null stands for a field that is left out. */
static json_t *field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* "lookahead": false is the default spelled out, for any kind. */
static bool says_nothing(const char *name, const json_t *value)
{
    return json_is_false(value) && strcmp(name, "lookahead") == 0;
}

static bool check_fields(json_t *object, const char *const *known, const char *owner,
                         struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        const char *const *match = known;
        while (*match && strcmp(*match, name) != 0)
            match++;
        if (!*match && !says_nothing(name, value))
            return REFUSE(error, "unknown field \"%.80s\" for %s", name, owner);
    }
    return true;
}

/* Leaves `count` alone if the field is left out, and then requires it to be a default already. */
static bool read_count(const json_t *object, const char *name, uint32_t max, uint32_t *count,
                       struct error *error)
{
    const json_t *value = field(object, name);
    if (!value)
        return *count != 0 || REFUSE(error, "\"%s\" is missing", name);
    json_int_t number = json_integer_value(value);
    if (number < 1 || number > max)
        return REFUSE(error, "\"%s\" must be an integer from 1 to %u", name, max);
    *count = (uint32_t)number;
    return true;
}

static bool read_kind(const json_t *object, enum group_kind *kind, struct error *error)
{
    const char *name = json_string_value(field(object, "kind"));
    for (size_t i = 0; name && i < COUNT_OF(KINDS); i++) {
        if (strcmp(name, KINDS[i].name) == 0) {
            *kind = (enum group_kind)i;
            return true;
        }
    }
    return REFUSE(error,
                  "\"kind\" must be attention, recurrent, window, chunked or blob, not \"%.80s\"",
                  name ? name : "");
}

static bool read_group(json_t *object, struct group *group, struct error *error)
{
    if (!json_is_object(object))
        return REFUSE(error, "it must be a JSON object");
    group->shards = 1;
    if (!read_kind(object, &group->kind, error) ||
        !check_fields(object, KINDS[group->kind].fields, KINDS[group->kind].name, error) ||
        !read_count(object, "shards", LAYOUT_SLOTS_MAX, &group->shards, error))
        return false;

    const json_t *lookahead = field(object, "lookahead");
    if (lookahead && !json_is_boolean(lookahead))
        return REFUSE(error, "\"lookahead\" must be true or false");
    group->lookahead = json_is_true(lookahead);

    const json_t *bytes = field(object, "bytes");
    group->bytes = (uint64_t)json_integer_value(bytes);
    if (bytes && (group->bytes < 1 || group->bytes > OBJECT_BYTES_MAX))
        return REFUSE(error, "\"bytes\" must be an integer from 1 to %" PRIu64, OBJECT_BYTES_MAX);

    return (group->kind == GROUP_BLOB ||
            read_count(object, "block_tokens", TOKENS_MAX, &group->block_tokens, error)) &&
           (group->kind != GROUP_WINDOW ||
            read_count(object, "window_tokens", TOKENS_MAX, &group->window_tokens, error)) &&
           (group->kind != GROUP_CHUNKED ||
            read_count(object, "chunk_tokens", TOKENS_MAX, &group->chunk_tokens, error));
}

static bool read_groups(const json_t *root, struct layout *layout, struct error *error)
{
    const json_t *groups = field(root, "groups");
    if (json_array_size(groups) < 1 || json_array_size(groups) > LAYOUT_GROUPS_MAX)
        return REFUSE(error, "\"groups\" must be a list of 1 to %d groups", LAYOUT_GROUPS_MAX);
    layout->group_count = (uint32_t)json_array_size(groups);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        struct group *group = &layout->groups[i];
        if (!read_group(json_array_get(groups, i), group, error)) {
            error_prefix(error, "group %u", i);
            return false;
        }
        group->first_slot = layout->slot_count;
        layout->slot_count += group->shards;
    }
    return layout->slot_count <= LAYOUT_SLOTS_MAX ||
           REFUSE(error, "the groups have %u shards in all; the limit is %d", layout->slot_count,
                  LAYOUT_SLOTS_MAX);
}

static uint64_t gcd(uint64_t a, uint64_t b)
{
    while (b != 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static bool read_tokens(const json_t *root, struct layout *layout, struct error *error)
{
    bool only_blobs = true;
    for (uint32_t i = 0; i < layout->group_count; i++)
        only_blobs &= layout->groups[i].kind == GROUP_BLOB;
    layout->unit_tokens = only_blobs;
    if (!read_count(root, "unit_tokens", TOKENS_MAX, &layout->unit_tokens, error))
        return false;

    uint64_t multiple = layout->unit_tokens;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        uint32_t block = layout->groups[i].block_tokens;
        if (block == 0)
            continue;
        if (block % layout->unit_tokens != 0)
            return REFUSE(error,
                          "group %u: \"block_tokens\" (%u) must be a multiple of "
                          "\"unit_tokens\" (%u)",
                          i, block, layout->unit_tokens);
        layout->step_tokens = (uint32_t)gcd(layout->step_tokens, block);
        multiple = multiple / gcd(multiple, block) * block;
        if (multiple > TOKENS_MAX)
            return REFUSE(error, "the \"block_tokens\" have no common multiple up to %d",
                          TOKENS_MAX);
    }
    layout->align_tokens = (uint32_t)multiple;
    if (!read_count(root, "align_tokens", TOKENS_MAX, &layout->align_tokens, error))
        return false;
    return layout->align_tokens % layout->unit_tokens == 0 ||
           REFUSE(error, "\"align_tokens\" (%u) must be a multiple of \"unit_tokens\" (%u)",
                  layout->align_tokens, layout->unit_tokens);
}

static bool read_name(const json_t *root, struct layout *layout, struct error *error)
{
    const char *name = json_string_value(field(root, "name"));
    if (!name || !*name || strlen(name) > LAYOUT_NAME_BYTES_MAX || !text_is_printable(name))
        return REFUSE(error,
                      "\"name\" must be a string of 1 to %d bytes, without control characters",
                      LAYOUT_NAME_BYTES_MAX);
    memcpy(layout->name, name, strlen(name) + 1);
    return true;
}

static bool set_unless_zero(json_t *object, const char *name, uint64_t value)
{
    return value == 0 || json_object_set_new(object, name, json_integer((json_int_t)value)) == 0;
}

static json_t *describe_group(const struct group *group)
{
    json_t *object = json_pack("{ss}", "kind", KINDS[group->kind].name);
    if (set_unless_zero(object, "block_tokens", group->block_tokens) &&
        set_unless_zero(object, "window_tokens", group->window_tokens) &&
        set_unless_zero(object, "chunk_tokens", group->chunk_tokens) &&
        set_unless_zero(object, "shards", group->shards) &&
        set_unless_zero(object, "bytes", group->bytes) &&
        (!group->lookahead || json_object_set_new(object, "lookahead", json_true()) == 0))
        return object;
    json_decref(object);
    return NULL;
}

/* The normal form: one spelling for each layout, and what its fingerprint is taken from. */
static json_t *describe(const struct layout *layout, json_t *identity)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (json_array_append_new(groups, describe_group(&layout->groups[i])) != 0) {
            json_decref(groups);
            return NULL;
        }
    }
    return json_pack("{ss so sI sI so}", "name", layout->name, "identity",
                     identity ? json_incref(identity) : json_object(), "unit_tokens",
                     (json_int_t)layout->unit_tokens, "align_tokens",
                     (json_int_t)layout->align_tokens, "groups", groups);
}

static enum cairn_status read_layout(json_t *root, struct layout *layout, struct error *error)
{
    if (!json_is_object(root))
        return FAIL(error, CAIRN_BAD_LAYOUT, "it must be a JSON object");
    if (!check_fields(root, LAYOUT_FIELDS, "a layout", error) || !read_name(root, layout, error) ||
        !read_groups(root, layout, error) || !read_tokens(root, layout, error))
        return CAIRN_BAD_LAYOUT;

    json_t *normal = describe(layout, field(root, "identity"));
    if (!normal)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = fingerprint_of_json(normal, &layout->fingerprint, error);
    layout->json = json_dumps(normal, JSON_COMPACT);
    json_decref(normal);
    if (status != CAIRN_OK)
        return status;
    if (!layout->json)
        return FAIL_NO_MEMORY(error);
    /* The normal form is what gets stored and sent, so it must parse again. */
    if (strlen(layout->json) > LAYOUT_JSON_BYTES_MAX)
        return FAIL(error, CAIRN_BAD_LAYOUT, "with its defaults it has over %" PRIu64 " bytes",
                    LAYOUT_JSON_BYTES_MAX);
    hex_format(layout->fingerprint_hex, layout->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES);
    return CAIRN_OK;
}

enum cairn_status layout_parse(const char *json, size_t bytes, struct layout **layout,
                               struct error *error)
{
    *layout = NULL;
    if (bytes == 0 || bytes > LAYOUT_JSON_BYTES_MAX)
        return FAIL(error, CAIRN_BAD_LAYOUT, "layout: it has %zu bytes; expected 1 to %" PRIu64,
                    bytes, LAYOUT_JSON_BYTES_MAX);
    size_t bom = text_bom_bytes(json, bytes);
    json_error_t syntax;
    json_t *root = json_loadb(json + bom, bytes - bom, JSON_REJECT_DUPLICATES, &syntax);
    if (!root)
        return FAIL(error, CAIRN_BAD_LAYOUT, "layout: line %d, column %d: %s", syntax.line,
                    syntax.column, syntax.text);
    struct layout *parsed = calloc(1, sizeof *parsed);
    enum cairn_status status = parsed ? read_layout(root, parsed, error) : FAIL_NO_MEMORY(error);
    json_decref(root);
    if (status != CAIRN_OK) {
        error_prefix(error, "layout");
        layout_free(parsed);
        return status;
    }
    *layout = parsed;
    return CAIRN_OK;
}

void layout_free(struct layout *layout)
{
    if (layout)
        free(layout->json);
    free(layout);
}

bool layout_allows_position(const struct layout *layout, uint32_t group, uint32_t end_token,
                            uint32_t chain_count)
{
    uint32_t step = layout_end_step(layout, group);
    return step != 0 && end_token != 0 && end_token <= TOKENS_MAX && end_token % step == 0 &&
           end_token / layout->unit_tokens <= chain_count;
}
