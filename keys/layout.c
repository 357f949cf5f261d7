/* Parses and validates layouts. */
#include "keys/layout.h"

#include "base/gcd.h"
#include "base/text.h"
#include "keys/json_input.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    const char *fields[8];
} KINDS[] = {
    [GROUP_ATTENTION] = {"attention",
                         {"kind", "block_tokens", "shards", "bytes", "pack", "lookahead"}},
    [GROUP_RECURRENT] = {"recurrent", {"kind", "block_tokens", "shards", "bytes", "pack"}},
    [GROUP_WINDOW] = {"window",
                      {"kind", "block_tokens", "shards", "bytes", "pack", "window_tokens",
                       "lookahead"}},
    [GROUP_CHUNKED] = {"chunked",
                       {"kind", "block_tokens", "shards", "bytes", "pack", "chunk_tokens"}},
    [GROUP_BLOB] = {"blob", {"kind", "shards"}},
};

static const char *const LAYOUT_FIELDS[] = {"name",         "identity", "unit_tokens",
                                            "align_tokens", "groups",   NULL};

const char *group_kind_name(enum group_kind kind)
{
    return KINDS[kind].name;
}

/* What is wrong and where, so that the message can have the line. */
struct fault {
    struct error *error;
    bool is_in_group;
    uint32_t group;
    const char *field; /* NULL: the group or the layout as a whole */
};

/* Sets the field and the text, and yields false. */
#define REFUSE(fault, name, ...) ((fault)->field = (name), FAIL((fault)->error, false, __VA_ARGS__))

static bool note_faulty_group(struct fault *fault, uint32_t group)
{
    fault->is_in_group = true;
    fault->group = group;
    error_prefix(fault->error, "group %u", group);
    return false;
}

static void add_line(const struct fault *fault, struct json_input_position position)
{
    if (fault->is_in_group) {
        json_input_enter(&position, "groups", 0);
        json_input_enter(&position, NULL, fault->group);
    }
    if (fault->field)
        json_input_enter(&position, fault->field, 0);
    if (json_input_line(&position) != 0)
        error_prefix(fault->error, "line %zu", json_input_line(&position));
}

/* A null stands for a field that is left out. */
static json_t *field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* A false "lookahead" or "pack" is the default spelled out, for any kind. */
static bool says_nothing(const char *name, const json_t *value)
{
    return json_is_false(value) && (strcmp(name, "lookahead") == 0 || strcmp(name, "pack") == 0);
}

static bool check_fields(json_t *object, const char *const *known, const char *owner,
                         struct fault *fault)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        struct text_nearest nearest = {.given = name};
        const char *const *match = known;
        while (*match && strcmp(*match, name) != 0)
            text_nearest_consider(&nearest, *match++);
        if (!*match && !says_nothing(name, value))
            return REFUSE(fault, name, "unknown field \"%.80s\" for %s; the nearest is \"%s\"",
                          name, owner, nearest.name);
    }
    return true;
}

/* Leaves `count` alone if the field is left out, and then requires it to be a default already. */
static bool read_count(const json_t *object, const char *name, uint32_t max, uint32_t *count,
                       struct fault *fault)
{
    const json_t *value = field(object, name);
    if (!value)
        return *count != 0 || REFUSE(fault, name, "\"%s\" is missing", name);
    json_int_t number;
    if (!json_input_integer(value, &number) || number < 1 || number > max)
        return REFUSE(fault, name, "\"%s\" must be an integer from 1 to %u%s", name, max,
                      json_is_string(value) ? ", without quotes" : "");
    *count = (uint32_t)number;
    return true;
}

static bool read_bytes(const json_t *object, uint64_t *bytes, struct fault *fault)
{
    const json_t *value = field(object, "bytes");
    json_int_t number;
    bool is_size = json_input_integer(value, &number);
    *bytes = (uint64_t)number;
    if (json_is_string(value))
        is_size = size_parse(json_string_value(value), bytes);
    return !value || (is_size && *bytes >= 1 && *bytes <= OBJECT_BYTES_MAX) ||
           REFUSE(fault, "bytes",
                  "\"bytes\" must be an integer from 1 to %" PRIu64 ", or a size such as \"4 MiB\"",
                  OBJECT_BYTES_MAX);
}

static bool read_pack(const json_t *object, bool *is_packed, struct fault *fault)
{
    const json_t *value = field(object, "pack");
    *is_packed = json_is_string(value) && strcasecmp(json_string_value(value), PACK_ENCODING) == 0;
    return *is_packed || !value || json_is_false(value) ||
           REFUSE(fault, "pack", "\"pack\" must name an encoding; this release knows \"%s\"",
                  PACK_ENCODING);
}

/* Without a kind a group has no list of fields to check, so a mistyped "kind" is found here. */
static bool refuse_kindless(json_t *object, struct fault *fault)
{
    const char *meant = json_input_mistyped_name(object, "kind");
    return meant ? REFUSE(fault, meant, "unknown field \"%.80s\"; the nearest is \"kind\"", meant)
                 : REFUSE(fault, NULL, "\"kind\" is missing");
}

static bool read_kind(json_t *object, enum group_kind *kind, struct fault *fault)
{
    if (!field(object, "kind"))
        return refuse_kindless(object, fault);
    const char *name = json_string_value(field(object, "kind"));
    for (size_t i = 0; name && i < COUNT_OF(KINDS); i++) {
        if (strcasecmp(name, KINDS[i].name) == 0) {
            *kind = (enum group_kind)i;
            return true;
        }
    }
    return REFUSE(fault, "kind",
                  "\"kind\" must be attention, recurrent, window, chunked or blob, not \"%.80s\"",
                  name ? name : "");
}

static bool read_group(json_t *object, struct group *group, struct fault *fault)
{
    if (!json_is_object(object))
        return REFUSE(fault, NULL, "it must be a JSON object");
    group->shards = 1;
    if (!read_kind(object, &group->kind, fault) ||
        !check_fields(object, KINDS[group->kind].fields, KINDS[group->kind].name, fault) ||
        !read_count(object, "shards", LAYOUT_SLOTS_MAX, &group->shards, fault))
        return false;

    const json_t *lookahead = field(object, "lookahead");
    if (lookahead && !json_is_boolean(lookahead))
        return REFUSE(fault, "lookahead", "\"lookahead\" must be true or false");
    group->lookahead = json_is_true(lookahead);

    return read_bytes(object, &group->bytes, fault) &&
           read_pack(object, &group->is_packed, fault) &&
           (group->kind == GROUP_BLOB ||
            read_count(object, "block_tokens", TOKENS_MAX, &group->block_tokens, fault)) &&
           (group->kind != GROUP_WINDOW ||
            read_count(object, "window_tokens", TOKENS_MAX, &group->window_tokens, fault)) &&
           (group->kind != GROUP_CHUNKED ||
            read_count(object, "chunk_tokens", TOKENS_MAX, &group->chunk_tokens, fault));
}

static bool read_groups(const json_t *root, struct layout *layout, struct fault *fault)
{
    const json_t *groups = field(root, "groups");
    if (json_array_size(groups) < 1 || json_array_size(groups) > LAYOUT_GROUPS_MAX)
        return REFUSE(fault, "groups", "\"groups\" must be a list of 1 to %d groups",
                      LAYOUT_GROUPS_MAX);
    layout->group_count = (uint32_t)json_array_size(groups);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        struct group *group = &layout->groups[i];
        if (!read_group(json_array_get(groups, i), group, fault))
            return note_faulty_group(fault, i);
        group->first_slot = layout->slot_count;
        layout->slot_count += group->shards;
        layout->has_packed_groups |= group->is_packed;
    }
    return layout->slot_count <= LAYOUT_SLOTS_MAX ||
           REFUSE(fault, "groups", "the groups have %u shards in all; the limit is %d",
                  layout->slot_count, LAYOUT_SLOTS_MAX);
}

static bool read_tokens(const json_t *root, struct layout *layout, struct fault *fault)
{
    bool only_blobs = true;
    for (uint32_t i = 0; i < layout->group_count; i++)
        only_blobs &= layout->groups[i].kind == GROUP_BLOB;
    layout->unit_tokens = only_blobs;
    if (!read_count(root, "unit_tokens", TOKENS_MAX, &layout->unit_tokens, fault))
        return false;

    uint64_t multiple = layout->unit_tokens;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        uint32_t block = layout->groups[i].block_tokens;
        if (block == 0)
            continue;
        if (block % layout->unit_tokens != 0)
            return REFUSE(fault, "block_tokens",
                          "\"block_tokens\" (%u) must be a multiple of \"unit_tokens\" (%u)", block,
                          layout->unit_tokens) ||
                   note_faulty_group(fault, i);
        layout->step_tokens = (uint32_t)gcd(layout->step_tokens, block);
        multiple = multiple / gcd(multiple, block) * block;
        if (multiple > TOKENS_MAX)
            return REFUSE(fault, "groups", "the \"block_tokens\" have no common multiple up to %d",
                          TOKENS_MAX);
    }
    layout->align_tokens = (uint32_t)multiple;
    if (!read_count(root, "align_tokens", TOKENS_MAX, &layout->align_tokens, fault))
        return false;
    for (uint32_t i = 0; i < layout->group_count; i++)
        layout->groups[i].need = group_need_of(&layout->groups[i], layout->align_tokens);
    return layout->align_tokens % layout->unit_tokens == 0 ||
           REFUSE(fault, "align_tokens",
                  "\"align_tokens\" (%u) must be a multiple of \"unit_tokens\" (%u)",
                  layout->align_tokens, layout->unit_tokens);
}

static bool read_name(const json_t *root, struct layout *layout, struct fault *fault)
{
    const char *name = json_string_value(field(root, "name"));
    if (!name || !*name || strlen(name) > LAYOUT_NAME_BYTES_MAX || !text_is_printable(name))
        return REFUSE(fault, "name",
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
        (!group->is_packed ||
         json_object_set_new(object, "pack", json_string(PACK_ENCODING)) == 0) &&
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

/* It removes fields from the normal form. */
static enum cairn_status find_family(json_t *normal, uint64_t *family, struct error *error)
{
    json_object_del(json_object_get(normal, "identity"), "chain_root");
    json_object_del(json_object_get(normal, "identity"), "hash");
    struct fingerprint fingerprint = {0};
    enum cairn_status status = fingerprint_of_json(normal, &fingerprint, error);
    memcpy(family, fingerprint.bytes, sizeof *family);
    return status;
}

static enum cairn_status read_layout(json_t *root, struct json_input_position text,
                                     struct layout *layout, struct error *error)
{
    struct fault fault = {.error = error};
    if (!json_is_object(root))
        return FAIL(error, CAIRN_BAD_LAYOUT, "it must be a JSON object");
    if (!check_fields(root, LAYOUT_FIELDS, "a layout", &fault) ||
        !read_name(root, layout, &fault) || !read_groups(root, layout, &fault) ||
        !read_tokens(root, layout, &fault)) {
        add_line(&fault, text);
        return CAIRN_BAD_LAYOUT;
    }

    json_t *normal = describe(layout, field(root, "identity"));
    if (!normal)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = fingerprint_of_json(normal, &layout->fingerprint, error);
    layout->json = json_dumps(normal, JSON_COMPACT);
    if (status == CAIRN_OK)
        status = find_family(normal, &layout->family, error);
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
    json_error_t syntax;
    json_t *root = json_input_load(json, bytes, JSON_REJECT_DUPLICATES, &syntax);
    if (!root)
        return FAIL(error, CAIRN_BAD_LAYOUT, "layout: line %d, column %d: %s", syntax.line,
                    syntax.column, syntax.text);
    struct layout *parsed = calloc(1, sizeof *parsed);
    struct json_input_position text = {.text = json, .bytes = bytes};
    enum cairn_status status =
        parsed ? read_layout(root, text, parsed, error) : FAIL_NO_MEMORY(error);
    json_decref(root);
    if (status != CAIRN_OK) {
        error_prefix(error, "layout");
        free(parsed ? parsed->json : NULL);
        free(parsed);
        return status;
    }
    parsed->refs = 1;
    *layout = parsed;
    return CAIRN_OK;
}

struct layout *layout_share(struct layout *layout)
{
    layout->refs++;
    return layout;
}

void layout_free(struct layout *layout)
{
    if (!layout || --layout->refs > 0)
        return;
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
