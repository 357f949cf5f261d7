/* The hit rule, against recorded cases and against a brute-force reading of docs/layouts.md. */
#include "keys/hit.h"
#include "tests/unit/unit.h"

#include <jansson.h>
#include <stdio.h>

#define GROUPS_MAX 8
#define CHAIN_TOKENS_MAX 4096

static struct layout *layout;
static uint32_t chain_tokens;
static bool present[GROUPS_MAX][2 * CHAIN_TOKENS_MAX];
static uint64_t questions;

static bool is_present(void *context, uint32_t group, uint32_t end_token)
{
    (void)context;
    REQUIRE(end_token > 0 && end_token <= chain_tokens && end_token % layout->unit_tokens == 0);
    questions++;
    return present[group][end_token];
}

static struct coverage coverage(void)
{
    return (struct coverage){layout, UINT64_MAX, chain_tokens, is_present};
}

static struct hit find(int64_t limit)
{
    struct coverage all = coverage();
    struct hit hit;
    hit_find(&all, limit, &hit);
    return hit;
}

/* Takes the JSON over. */
static void use_layout(json_t *json)
{
    char *text = json_dumps(json, 0);
    struct error error;
    layout_free(layout);
    if (layout_parse(text, strlen(text), &layout, &error) != CAIRN_OK)
        ck_abort_msg("%s: %s", text, error.text);
    REQUIRE(layout->group_count <= GROUPS_MAX);
    free(text);
    json_decref(json);
}

static int64_t take_integer(json_t *object, const char *name)
{
    int64_t value = json_integer_value(json_object_get(object, name));
    REQUIRE(json_object_del(object, name) == 0);
    return value;
}

static void take_present(json_t *group, bool *tokens)
{
    size_t i;
    json_t *token;
    json_array_foreach (json_object_get(group, "present"), i, token) {
        REQUIRE(json_integer_value(token) <= CHAIN_TOKENS_MAX);
        tokens[json_integer_value(token)] = true;
    }
    json_object_del(group, "present");
}

TEST(the_recorded_cases_pass)
{
    FILE *file = fopen("tests/data/hit-cases.jsonl", "r");
    REQUIRE(file);
    unsigned line = 0;
    for (json_t *json; (json = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));) {
        line++;
        int64_t limit = take_integer(json, "limit_tokens");
        int64_t expected = take_integer(json, "hit_tokens");
        json_t *groups = json_object_get(json, "groups");
        memset(present, 0, sizeof present);
        for (size_t i = 0; i < MIN(json_array_size(groups), GROUPS_MAX); i++)
            take_present(json_array_get(groups, i), present[i]);
        json_object_set_new(json, "name", json_string("case"));
        use_layout(json);
        chain_tokens = CHAIN_TOKENS_MAX / layout->unit_tokens * layout->unit_tokens;
        REQUIRE(limit <= chain_tokens);
        if (find(limit).tokens != expected)
            ck_abort_msg("line %u: the hit is %u", line, find(limit).tokens);
    }
    fclose(file);
    ck_assert_uint_eq(line, 500);
}

/* ---- The rule, a token at a time ---- */

static int64_t brute_reach(uint32_t index, int64_t limit)
{
    int64_t block = layout->groups[index].block_tokens;
    int64_t run = 0;
    while (run + block <= limit && present[index][run + block])
        run += block;
    int64_t reach = run;
    for (int64_t token = run + 1; token < run + block && token <= limit; token++)
        reach = present[index][token] ? token : reach;
    return reach;
}

/* Whether resuming at `at` reads the group's object that ends at `end`. */
static bool brute_needs(uint32_t index, int64_t at, int64_t end, int64_t limit)
{
    const struct group *group = &layout->groups[index];
    int64_t block = group->block_tokens;
    if (at == 0 || group->kind == GROUP_BLOB)
        return false;
    if (group->kind == GROUP_RECURRENT)
        return end == at;
    if (group->kind == GROUP_ATTENTION && end >= at && at % block != 0) {
        int64_t whole = (at / block + 1) * block;
        return end == (present[index][whole] ? whole : brute_reach(index, limit));
    }
    if (end % block != 0 || end > at)
        return false;
    if (group->kind == GROUP_WINDOW)
        return (at - end) / block < (group->window_tokens - 1 + block - 1) / block;
    return group->kind == GROUP_ATTENTION || end > at - at % group->chunk_tokens;
}

static bool brute_resumes(uint32_t index, int64_t at, int64_t limit)
{
    const struct group *group = &layout->groups[index];
    int64_t block = group->block_tokens;
    if (group->kind == GROUP_BLOB)
        return true;
    if (group->kind == GROUP_RECURRENT)
        return present[index][at];
    if (group->kind == GROUP_ATTENTION)
        return at <= brute_reach(index, limit) -
                         (group->lookahead ? MIN(layout->align_tokens, block) : 0);
    if (at % block != 0 ||
        (group->lookahead && (at + block > limit || !present[index][at + block])))
        return false;
    for (int64_t end = block; end <= at; end += block) {
        if (brute_needs(index, at, end, limit) && !present[index][end])
            return false;
    }
    return true;
}

static bool brute_all_resume(int64_t at, int64_t limit)
{
    bool all = true;
    for (uint32_t i = 0; i < layout->group_count; i++)
        all &= brute_resumes(i, at, limit);
    return all;
}

static struct hit brute_find(int64_t limit)
{
    struct hit hit = {0};
    for (int64_t at = layout->align_tokens; at <= limit; at += layout->align_tokens)
        hit.tokens = brute_all_resume(at, limit) ? (uint32_t)at : hit.tokens;
    int64_t least = INT64_MAX;
    for (uint32_t i = 0; i < layout->group_count; i++) {
        if (layout->groups[i].kind == GROUP_ATTENTION)
            least = MIN(least, brute_reach(i, limit));
    }
    hit.attention_tokens = least == INT64_MAX ? 0 : (uint32_t)least;
    return hit;
}

static json_t *random_group(uint32_t unit, bool may_be_blob)
{
    enum group_kind kind = random_below(GROUP_BLOB + may_be_blob);
    json_t *group = json_pack("{ss}", "kind", group_kind_name(kind));
    if (kind != GROUP_BLOB)
        json_object_set_new(group, "block_tokens", json_integer(unit * (1 + random_below(4))));
    if (kind == GROUP_WINDOW || kind == GROUP_CHUNKED)
        json_object_set_new(group, kind == GROUP_WINDOW ? "window_tokens" : "chunk_tokens",
                            json_integer(1 + random_below(12 * unit)));
    if (kind == GROUP_ATTENTION || kind == GROUP_WINDOW)
        json_object_set_new(group, "lookahead", json_boolean(one_in(2)));
    return group;
}

static void make_random_case(void)
{
    uint32_t unit = 1 + random_below(3);
    json_t *groups = json_array();
    for (uint32_t i = 0, count = 1 + random_below(4); i < count; i++)
        json_array_append_new(groups, random_group(unit, i > 0));
    json_t *json = json_pack("{ss si so}", "name", "random", "unit_tokens", unit, "groups", groups);
    if (one_in(2))
        json_object_set_new(json, "align_tokens", json_integer(unit * (1 + random_below(3))));
    use_layout(json);
    chain_tokens = unit * random_below(40);
    for (uint32_t i = 0; i < layout->group_count; i++) {
        uint32_t block = layout->groups[i].block_tokens;
        uint32_t gap_odds = 2 + random_below(20);
        memset(present[i], 0, 256);
        for (uint32_t end = unit; block > 0 && end <= chain_tokens; end += unit)
            present[i][end] =
                end % block == 0 ? !one_in(gap_odds) : layout->align_tokens < block && one_in(2);
    }
}

/* Returns whether an attention group needs a tail. */
static bool check_needs(const struct hit *hit, int64_t limit)
{
    struct coverage all = coverage();
    struct run runs[HIT_RUNS_MAX];
    unsigned listed[GROUPS_MAX][256] = {0};
    bool has_tail = false;
    for (size_t i = hit_needs(&all, hit, runs); i-- > 0;) {
        const struct group *group = &layout->groups[runs[i].group];
        has_tail |= group->kind == GROUP_ATTENTION && runs[i].first_token % group->block_tokens;
        for (uint32_t k = 0; k < runs[i].count; k++) {
            uint32_t end = runs[i].first_token + k * group->block_tokens;
            REQUIRE(end <= chain_tokens && present[runs[i].group][end]);
            listed[runs[i].group][end]++;
        }
    }
    for (uint32_t i = 0; i < layout->group_count; i++) {
        for (uint32_t end = 1; end <= chain_tokens; end++)
            REQUIRE(listed[i][end] == brute_needs(i, hit->tokens, end, limit));
    }
    return has_tail;
}

TEST(random_cases_agree_with_brute_force)
{
    unsigned with_tail = 0;
    unsigned with_window_lookahead = 0;
    for (unsigned seed = 0; seed < 10000; seed++) {
        random_seed(seed);
        make_random_case();
        int64_t limit = one_in(4) ? INT64_MAX : (int64_t)random_below(chain_tokens + 6) - 2;
        struct hit hit = find(limit);
        limit = MAX(0, MIN(limit, chain_tokens));
        struct hit expected = brute_find(limit);
        if (hit.tokens != expected.tokens || hit.attention_tokens != expected.attention_tokens)
            ck_abort_msg("seed %u: %u, not %u, in %s", seed, hit.tokens, expected.tokens,
                         layout->json);
        with_tail += check_needs(&hit, limit);
        const struct group *first = &layout->groups[0];
        with_window_lookahead += hit.tokens > 0 && first->kind == GROUP_WINDOW && first->lookahead;
    }
    ck_assert_uint_gt(with_tail, 25);
    ck_assert_uint_gt(with_window_lookahead, 100);
}

TEST(a_hit_that_is_extended_in_steps_equals_one_that_is_found_at_once)
{
    for (unsigned seed = 0; seed < 5000; seed++) {
        random_seed(seed);
        make_random_case();
        struct hit extended = {0};
        struct coverage part = coverage();
        for (uint32_t searched = 0; searched < chain_tokens; searched = part.chain_tokens) {
            uint32_t next = searched + layout->unit_tokens * (1 + random_below(4));
            part.chain_tokens = MIN(next, chain_tokens);
            hit_extend(&part, hit_settled_tokens(layout, searched), &extended);
            struct hit found = find(part.chain_tokens);
            if (memcmp(&extended, &found, sizeof found) != 0)
                ck_abort_msg("seed %u: %u, not %u", seed, extended.tokens, found.tokens);
        }
    }
}

TEST(a_long_window_with_an_early_gap_takes_linear_work)
{
    use_layout(json_pack("{ss si s[{ss si si}]}", "name", "window", "unit_tokens", 1, "groups",
                         "kind", "window", "block_tokens", 1, "window_tokens", CHAIN_TOKENS_MAX));
    chain_tokens = CHAIN_TOKENS_MAX;
    memset(present, true, sizeof present);
    present[0][10] = false;
    ck_assert_uint_eq(find(INT64_MAX).tokens, 9);
    ck_assert_uint_le(questions, 2 * CHAIN_TOKENS_MAX);
}

static bool is_listed(const uint8_t *resumable, uint32_t hit_tokens, uint32_t tokens)
{
    uint32_t bit = tokens / layout->align_tokens - 1;
    return bit / 8 < resumable_bytes(layout, hit_tokens) && resumable[bit / 8] >> bit % 8 & 1;
}

TEST(the_resumable_boundaries_agree_with_brute_force_however_the_scan_is_split)
{
    unsigned with_gap = 0;
    for (unsigned seed = 0; seed < 5000; seed++) {
        random_seed(seed);
        make_random_case();
        uint32_t limit = one_in(2) ? chain_tokens : random_below(chain_tokens + 1);
        uint32_t hit_tokens = find(limit).tokens;
        uint32_t split = one_in(3) ? 0 : random_below(limit + 1);
        uint8_t resumable[8];
        memset(resumable, (int)random_below(256), sizeof resumable);
        struct coverage all = coverage();
        struct resumable_scan scan;
        resumable_scan_begin(&scan, layout, limit, 0, split);
        while (!resumable_scan_advance(&scan, &all, 1 + random_below(3), resumable))
            continue;
        resumable_complete(&all, limit, split, hit_tokens, resumable);
        bool has_gap = false;
        for (uint32_t at = layout->align_tokens; at <= chain_tokens; at += layout->align_tokens) {
            bool is_found = is_listed(resumable, hit_tokens, at);
            if (is_found != (at <= limit && brute_all_resume(at, limit)))
                ck_abort_msg("seed %u: token %u, in %s", seed, at, layout->json);
            has_gap |= !is_found && at < hit_tokens;
            /* Whatever a lower limit hits is among them. */
            uint32_t shorter = find(MIN(at, limit)).tokens;
            REQUIRE(shorter == 0 || is_listed(resumable, hit_tokens, shorter));
        }
        with_gap += has_gap;
    }
    ck_assert_uint_gt(with_gap, 500);
}

TEST(a_scan_of_a_long_window_takes_linear_work_in_bounded_parts)
{
    enum { STEPS = 16, WINDOW = CHAIN_TOKENS_MAX / 2 };
    use_layout(json_pack("{ss si s[{ss si si}]}", "name", "window", "unit_tokens", 1, "groups",
                         "kind", "window", "block_tokens", 1, "window_tokens", WINDOW + 1));
    chain_tokens = CHAIN_TOKENS_MAX;
    memset(present, true, sizeof present);
    present[0][10] = false;
    uint8_t resumable[CHAIN_TOKENS_MAX / 8] = {0};
    struct coverage all = coverage();
    struct resumable_scan scan;
    resumable_scan_begin(&scan, layout, chain_tokens, 0, chain_tokens);
    questions = 0;
    for (bool is_done = false; !is_done;) {
        uint64_t before = questions;
        is_done = resumable_scan_advance(&scan, &all, STEPS, resumable);
        REQUIRE(questions - before <= 2 * STEPS);
    }
    ck_assert_uint_le(questions, 2 * CHAIN_TOKENS_MAX);
    for (uint32_t at = 1; at <= chain_tokens; at++)
        REQUIRE(is_listed(resumable, chain_tokens, at) == (at < 10 || at >= 10 + WINDOW));
}

TEST(blobs_alone_never_hit)
{
    use_layout(json_pack("{ss s[{ss}]}", "name", "blobs", "groups", "kind", "blob"));
    chain_tokens = 10;
    ck_assert_uint_eq(find(10).tokens, 0);
}
