/* Layouts: defaults, errors, fingerprints and declared sizes. */
#include "keys/sizes.h"
#include "tests/unit/unit.h"

#include <stdio.h>

/* To spare the backslashes, these tests write ' for ". */
static enum cairn_status parse(const char *text, struct layout **layout, struct error *error)
{
    char *json = strdup(text);
    REQUIRE(json);
    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    enum cairn_status status = layout_parse(json, strlen(json), layout, error);
    free(json);
    return status;
}

static struct layout parsed(const char *text)
{
    struct layout *layout;
    struct error error;
    ck_assert_msg(parse(text, &layout, &error) == CAIRN_OK, "%s: %s", text, error.text);
    struct layout *again;
    ASSERT_OK(layout_parse(layout->json, strlen(layout->json), &again, &error));
    ck_assert_str_eq(again->fingerprint_hex, layout->fingerprint_hex);
    struct layout copy = *layout;
    copy.json = NULL;
    layout_free(layout);
    layout_free(again);
    return copy;
}

#define WITH_GROUPS(groups) "{'name':'m','unit_tokens':16,'groups':[" groups "]}"
#define WITH_FIELDS(fields) "{" fields ",'groups':[{'kind':'attention','block_tokens':16}]}"

static const char FULL[] =
    "{'name':'m','identity':{'\xc3\xa9':'x','z':[null,true,false,-2,0.5]},'unit_tokens':4,"
    "'align_tokens':8,'groups':["
    "{'kind':'window','block_tokens':8,'shards':2,'bytes':9,'window_tokens':7,'lookahead':true},"
    "{'kind':'chunked','block_tokens':4,'chunk_tokens':12},{'kind':'recurrent','block_tokens':8},"
    "{'kind':'blob'}]}";

static const char *const SPELLINGS[] = {
    WITH_FIELDS("'name':'m','unit_tokens':16"),
    "\xef\xbb\xbf { 'groups' : [ {'block_tokens':16,\n'kind':'attention'} ],\t'unit_tokens':16, "
    "'name':'\\u006d' }\n",
    WITH_FIELDS("'name':'m','unit_tokens':16,'align_tokens':16,'identity':{}"),
    WITH_FIELDS("'name':'m','unit_tokens':16,'align_tokens':null,'identity':null"),
    WITH_GROUPS("\r\n\r\n{'kind':'Attention','block_tokens':1.6e1,'shards':1.0}\r\n"),
    WITH_GROUPS("{'kind':'attention','block_tokens':16,'shards':1,'lookahead':false,'bytes':null}"),
};

/* The golden values come from a Python script that followed docs/layouts.md. */
TEST_ROUNDS(a_fingerprint_ignores_order_spacing_and_defaults, COUNT_OF(SPELLINGS))
{
    struct layout layout = parsed(SPELLINGS[round]);
    ck_assert_str_eq(layout.fingerprint_hex, "f7ad37c8ca7655f367203690947e9d5f");
}

TEST(a_fingerprint_of_every_field_is_pinned)
{
    struct layout layout = parsed(FULL);
    ck_assert_str_eq(layout.fingerprint_hex, "3ac9dad528390f4c8229e915a01a6243");
}

static const struct {
    const char *from;
    const char *to;
    bool is_same;
} EDITS[] = {
    {"'m'", "'n'"},
    {"'x'", "'y'"},
    {"'z'", "'y'"},
    {"true,false", "false,true"},
    {"null,", ""},
    {"-2", "'-2'"},
    {"0.5", "0.25"},
    {"'unit_tokens':4", "'unit_tokens':2"},
    {"'align_tokens':8", "'align_tokens':4"},
    {"'block_tokens':4", "'block_tokens':8"},
    {"'shards':2", "'shards':3"},
    {"'bytes':9", "'bytes':10"},
    {"'bytes':9,", ""},
    {"'bytes':9,", "'bytes':9,'pack':'BF16-v1',"},
    {"'window_tokens':7", "'window_tokens':8"},
    {"'lookahead':true", "'lookahead':false"},
    {"'chunk_tokens':12", "'chunk_tokens':16"},
    {"recurrent", "attention"},
    {",{'kind':'blob'}", ""},
    {"{'kind':'recurrent','block_tokens':8},{'kind':'blob'}",
     "{'kind':'blob'},{'kind':'recurrent','block_tokens':8}"},
    {"-2", "-2.0", true},
    {"'bytes':9,", "'bytes':9,'pack':false,", true},
    {"'bytes':9", "'bytes':'9 B'", true},
    {"'\xc3\xa9':'x','z':[null,true,false,-2,0.5]", "'z':[null,true,false,-2,5e-1],'\\u00e9':'x'",
     true},
};

TEST_ROUNDS(a_fingerprint_follows_each_value_and_nothing_else, COUNT_OF(EDITS))
{
    const char *at = strstr(FULL, EDITS[round].from);
    REQUIRE(at);
    char edited[2 * sizeof FULL];
    snprintf(edited, sizeof edited, "%.*s%s%s", (int)(at - FULL), FULL, EDITS[round].to,
             at + strlen(EDITS[round].from));
    struct layout before = parsed(FULL);
    struct layout after = parsed(edited);
    ck_assert_int_eq(strcmp(before.fingerprint_hex, after.fingerprint_hex) == 0,
                     EDITS[round].is_same);
}

static const char *const FAULTS[][2] = {
    {"", "0 bytes"},
    {"{'name':", "line 1, column"},
    {"[]", "must be a JSON object"},
    {WITH_FIELDS("'name':'m','name':'n','unit_tokens':16"), "duplicate"},
    {WITH_FIELDS("'unit_tokens':16"), "\"name\""},
    {WITH_FIELDS("'name':'a\\nb','unit_tokens':16"), "control characters"},
    {WITH_FIELDS("'name':'m'"), "\"unit_tokens\" is missing"},
    {WITH_FIELDS("'name':'m','unit_tokens':'16'"), "\"unit_tokens\" must be an integer"},
    {WITH_FIELDS("'name':'m','unit_tokens':16,'align':16"), "unknown field \"align\""},
    {WITH_FIELDS("'name':'m','unit_tokens':16,'align_tokens':24"), "\"align_tokens\" (24)"},
    {WITH_FIELDS("'name':'m','unit_tokens':16,'identity':"
                 "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]"),
     "nested more than 32"},
    {WITH_GROUPS(""), "1 to 64 groups"},
    {WITH_GROUPS("{'kind':'blob'},7"), "group 1: it must be a JSON object"},
    {WITH_GROUPS("{'kind':'mamba'}"), "not \"mamba\""},
    {WITH_GROUPS("{'kind':'attention'}"), "group 0: \"block_tokens\" is missing"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':24}"), "\"block_tokens\" (24)"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'bytes':0}"), "\"bytes\""},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'bytes':4294967297}"), "\"bytes\""},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'lookahead':1}"), "true or false"},
    {WITH_GROUPS("{'kind':'recurrent','block_tokens':16,'lookahead':true}"), "for recurrent"},
    {WITH_GROUPS("{'kind':'window','block_tokens':16}"), "\"window_tokens\" is missing"},
    {WITH_GROUPS("{'kind':'chunked','block_tokens':16}"), "\"chunk_tokens\" is missing"},
    {WITH_GROUPS("{'kind':'blob','bytes':8}"), "\"bytes\" for blob"},
    {WITH_GROUPS("{'kind':'blob','pack':'bf16-v1'}"), "\"pack\" for blob"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'pack':'bf16-v2'}"), "knows \"bf16-v1\""},
    {WITH_GROUPS("{'kind':'blob','shards':-1}"), "\"shards\""},
    {WITH_GROUPS("{'kind':'blob','shards':4096},{'kind':'blob'}"), "4097 shards"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':1048576},"
                 "{'kind':'attention','block_tokens':1048560}"),
     "no common multiple"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16.5}"), "must be an integer"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'bytes':1e300}"), "\"bytes\""},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'bytes':'5G'}"), "or a size such as"},
    {WITH_GROUPS("{'kind':'attention','block_tokens':16,'bytes':'4,096'}"), "or a size such as"},
    {WITH_GROUPS("{'kind':'window','window':8}"), "the nearest is \"window_tokens\""},
    {WITH_GROUPS("{'knid':'blob'}"), "field \"knid\"; the nearest is \"kind\""},
    {WITH_GROUPS("{'shards':1}"), "layout: group 0: \"kind\" is missing"},
    {WITH_GROUPS("{'kind':'blob'},"), "remove the comma"},
    {WITH_GROUPS("{'kind':'blob'} // images"), "JSON has no comments"},
    {WITH_GROUPS("{'kind':'blob','lookahead':False}"), "JSON spells it false"},
    {"\xff\xfe{", "UTF-16"},
    /* Names and brackets inside earlier values must not lead the search for the line astray. */
    {"\xef\xbb\xbf{'identity':{'nmae':['}',-1.5,true]},\r\n'name':'nmae',\r\n\r\n'nmae':1}",
     "line 4: unknown field \"nmae\" for a layout; the nearest is \"name\""},
    {WITH_GROUPS("\n{'kind':'blob','shards':1},\n{'kind':'blob',\n'shards':0}"),
     "line 4: group 1: \"shards\""},
    {WITH_GROUPS("\n{'kind':'blob'},\n{'kind':'attention'\n}"),
     "line 3: group 1: \"block_tokens\""},
    {WITH_GROUPS("{'kind':'attention',\n'block_tokens':24}"),
     "line 2: group 0: \"block_tokens\" (24)"},
};

TEST_ROUNDS(a_refused_layout_names_its_fault, COUNT_OF(FAULTS))
{
    struct layout *layout;
    struct error error;
    ASSERT_STATUS(parse(FAULTS[round][0], &layout, &error), CAIRN_BAD_LAYOUT);
    ck_assert_ptr_null(layout);
    ASSERT_CONTAINS(error.text, FAULTS[round][1]);
}

TEST(defaults_follow_from_the_blocks)
{
    struct layout layout = parsed(WITH_GROUPS("{'kind':'attention','block_tokens':64,'shards':3},"
                                              "{'kind':'recurrent','block_tokens':96}"));
    ck_assert_uint_eq(layout.align_tokens, 192);
    ck_assert_uint_eq(layout.step_tokens, 32);
    ck_assert_uint_eq(layout_slot(&layout, 1, 0), 3);
    ck_assert_uint_eq(layout.slot_count, 4);
}

TEST(tails_are_allowed_only_below_the_alignment)
{
    struct layout layout = parsed("{'name':'m','unit_tokens':4,'align_tokens':8,'groups':["
                                  "{'kind':'attention','block_tokens':8},"
                                  "{'kind':'attention','block_tokens':16},{'kind':'blob'}]}");
    for (uint32_t end = 0; end <= 48; end++) {
        bool is_in_chain = end > 0 && end <= 40;
        REQUIRE(layout_allows_position(&layout, 0, end, 10) == (is_in_chain && end % 8 == 0));
        REQUIRE(layout_allows_position(&layout, 1, end, 10) == (is_in_chain && end % 4 == 0));
        REQUIRE(!layout_allows_position(&layout, 2, end, 10));
    }
}

static const struct {
    struct cairn_shard_size size;
    const char *fault;
} DECLARATIONS[] = {
    {{0, 1, 10}, "already 9 bytes"},
    {{1, 0, 5}, "already 0 bytes"},
    {{0, 2, 9}, "no such group"},
    {{4, 0, 9}, "no such group"},
    {{3, 0, 9}, "blobs"},
    {{1, 0, OBJECT_BYTES_MAX + 1}, "the limit"},
};

TEST_ROUNDS(a_refused_declaration_changes_no_size, COUNT_OF(DECLARATIONS))
{
    struct layout layout = parsed(FULL);
    uint64_t *sizes = sizes_create(&layout);
    struct error error;
    bool changed;
    for (int i = 0; i < 2; i++) {
        struct cairn_shard_size empty = {1, 0, 0};
        ASSERT_OK(sizes_declare(&layout, sizes, &empty, 1, &changed, &error));
        ck_assert_int_eq(changed, i == 0);
    }
    struct cairn_shard_size both[] = {{2, 0, 7}, DECLARATIONS[round].size};
    ASSERT_STATUS(sizes_declare(&layout, sizes, both, 2, &changed, &error), CAIRN_BAD_LAYOUT);
    ASSERT_CONTAINS(error.text, DECLARATIONS[round].fault);
    ck_assert_uint_eq(sizes[layout_slot(&layout, 2, 0)], SIZE_UNDECLARED);
    free(sizes);
}
