/* Where prompts and keys go in a cluster, and the addresses of clusters. */
#include "tests/unit/unit.h"

#include "base/clock.h"
#include "cluster/placement/arbiter.h"
#include "cluster/placement/choose_server.h"
#include "cluster/roster.h"

#include <stdio.h>

#define UNIT 512
#define HASHES 4096

static struct weighted_id weighted_ids[257];
static uint64_t hashes[HASHES];
static const struct layout LAYOUT = {.unit_tokens = UNIT, .step_tokens = UNIT};

static void make_ids(void)
{
    for (uint64_t i = 0; i < COUNT_OF(weighted_ids); i++)
        weighted_ids[i] = (struct weighted_id){(i + 1) * UINT64_C(0x9e3779b97f4a7c15), 1};
}

static struct cairn_chain make_chain(uint64_t prompt, uint32_t count)
{
    for (uint64_t i = 0; i < count; i++)
        hashes[i] = prompt << 32 | i;
    return (struct cairn_chain){(const uint8_t *)hashes, sizeof *hashes, count};
}

static uint64_t key_numbered(uint64_t number)
{
    return placement_key((struct slice){(const uint8_t *)&number, sizeof number});
}

static const char *spell_candidates(size_t count, uint32_t unit_tokens, uint32_t chain_count)
{
    static char text[256];
    struct candidates found;
    struct cairn_chain chain = make_chain(7, chain_count);
    candidates_find(weighted_ids, count, &chain, unit_tokens, &found);
    for (size_t i = 0, at = 0; i < found.count; i++)
        at += (size_t)snprintf(text + at, sizeof text - at, "%s%zu@%u", i ? " " : "",
                               found.all[i].slot, found.all[i].anchor_tokens);
    return text;
}

/* A client that differs in any of these looks for prompts where others have not put them. */
TEST(version_1_places_as_it_always_has)
{
    make_ids();
    ck_assert_int_eq(PLACEMENT_VERSION, 1);
    ck_assert_uint_eq(key_numbered(1), UINT64_C(0x2fbc593564db792e));
    ck_assert_str_eq(spell_candidates(256, 512, 100),
                     "51@512 253@1024 2@2048 93@4096 167@8192 118@16384 64@32768");
    ck_assert_str_eq(spell_candidates(256, 16, 300), "51@16 118@512 64@1024 80@2048 195@4096");
    ck_assert_str_eq(spell_candidates(256, 544, 1), "51@544 156@0");
    ck_assert_str_eq(spell_candidates(16, 512, 5),
                     "3@512 7@1024 2@2048 5@0 4@0 13@0 14@0 8@0 6@0 10@0 11@0 9@0");
    char owners[25] = "";
    for (size_t i = 0; i < 4; i++)
        weighted_ids[i].weight = (i + 1) * GIB;
    for (uint64_t i = 0; i < sizeof owners - 1; i++)
        owners[i] = (char)('0' + rendezvous_owner(weighted_ids, 4, key_numbered(i)));
    ck_assert_str_eq(owners, "330222332332312121131333");
    struct cluster_url url;
    struct roster roster;
    struct error error;
    ASSERT_OK(cluster_url_parse(&url, "tcp://cache-1:7411,rdma://cache-1", &error));
    ASSERT_OK(roster_from_list(&url, &roster, &error));
    ck_assert_uint_eq(roster.count, 1);
    ck_assert_str_eq(member_id_format(roster.records->id).text, "0beab658e973bed9");
    free(roster.records);
    free(url.addresses);
}

static bool is_among(const struct candidates *candidates, size_t slot)
{
    bool found = false;
    for (size_t i = 0; i < candidates->count; i++)
        found |= candidates->all[i].slot == slot;
    return found;
}

TEST_ROUNDS(a_home_stays_among_at_most_twelve_candidates_as_its_prompt_grows, 20)
{
    make_ids();
    random_seed((uint64_t)round);
    size_t count = 1 + random_below(round % 2 ? 256 : 30);
    uint32_t unit = round % 3 ? UNIT : 16;
    struct candidates before = {0};
    for (uint32_t length = 0; length <= HASHES; length += 1 + random_below(length / 4 + 1)) {
        struct candidates now;
        struct cairn_chain chain = make_chain((uint64_t)round, length);
        candidates_find(weighted_ids, count, &chain, unit, &now);
        REQUIRE(now.count >= MIN(count, 2) && now.count <= 12);
        for (size_t i = 0; length > 0 && i < before.count; i++)
            REQUIRE(before.all[i].anchor_tokens == 0 || is_among(&now, before.all[i].slot));
        before = length > 0 ? now : before;
    }
}

TEST(keys_follow_capacity_and_move_only_to_a_server_that_joins)
{
    enum { KEYS = 40000 };
    make_ids();
    weighted_ids[3].weight = 3;
    unsigned owned[5] = {0};
    for (uint64_t i = 0; i < KEYS; i++) {
        size_t before = rendezvous_owner(weighted_ids, 4, key_numbered(i));
        size_t after = rendezvous_owner(weighted_ids, 5, key_numbered(i));
        REQUIRE(after == before || after == 4);
        owned[after]++;
    }
    for (size_t i = 0; i < 5; i++)
        ck_assert_double_eq_tol((double)owned[i] / KEYS, (double)weighted_ids[i].weight / 7, 0.01);
}

static struct candidate_search search_all(const struct cairn_chain *chain, struct hot_forks forks)
{
    struct candidate_search search = {weighted_ids, 256, &LAYOUT, chain, 1, forks};
    ck_assert(candidate_search_next(&search) && !candidate_search_next(&search));
    return search;
}

/* The first seven are those of version 1. A change to the others loses what they hold. */
TEST(a_hot_fork_adds_candidates_that_stay_as_the_prompt_grows)
{
    make_ids();
    const struct hot_forks fork = {1, {40 * UNIT}};
    struct cairn_chain chain = make_chain(7, 100);
    struct candidate_search grown = search_all(&chain, fork);
    char text[256];
    for (size_t i = 0, at = 0; i < grown.candidates.count; i++) {
        const struct candidate *one = &grown.candidates.all[i];
        at += (size_t)snprintf(text + at, sizeof text - at, "%zu%s ", one->slot,
                               candidate_is_specific(&grown, one) ? "*" : "");
    }
    ck_assert_str_eq(text, "51 253 2 93 167 118 64* 162* 77* 255* ");
    for (chain.count = 40; chain.count < 100; chain.count++) {
        struct candidates found = search_all(&chain, fork).candidates;
        ck_assert_uint_ge(found.count, 9);
        for (size_t i = 0; i < found.count; i++)
            REQUIRE(found.all[i].anchor_tokens == 0 ||
                    is_among(&grown.candidates, found.all[i].slot));
    }
}

TEST(a_chain_has_its_deepest_forks_and_a_table_its_most_recently_used)
{
    struct fork_table table = {0};
    const struct hot_forks first = {1, {UNIT}};
    struct cairn_chain chain = make_chain(0, 10);
    for (uint32_t block = 1; block <= 10; block++)
        fork_table_add(&table, &LAYOUT, &chain, &(struct hot_forks){1, {block * UNIT}});
    chain.count = 9;
    struct hot_forks found = fork_table_find(&table, &LAYOUT, &chain);
    ck_assert(found.count == 4 && found.tokens[0] == 9 * UNIT && found.tokens[3] == 6 * UNIT);
    struct layout other = LAYOUT;
    memset(&other.fingerprint, 1, sizeof other.fingerprint);
    ck_assert_uint_eq(fork_table_find(&table, &other, &chain).count, 0);
    for (uint64_t prompt = 1; prompt <= 2 * FORK_TABLE_ENTRIES_MAX; prompt++) {
        chain = make_chain(prompt, 1);
        fork_table_add(&table, &LAYOUT, &chain, &first);
        chain = make_chain(0, 1);
        REQUIRE(fork_table_find(&table, &LAYOUT, &chain).count == 1);
    }
    ck_assert_uint_eq(table.entries.count, FORK_TABLE_ENTRIES_MAX);
    chain = make_chain(1, 1);
    ck_assert_uint_eq(fork_table_find(&table, &LAYOUT, &chain).count, 0);
    fork_table_clear(&table);
}

/* Four idle servers, of which the first has the prompt's first 40 blocks. */
static struct candidate_states make_states(const struct cairn_chain *chain, uint32_t branches)
{
    struct candidate_states states = {&LAYOUT, chain, 4};
    make_ids();
    for (size_t i = 0; i < states.count; i++)
        states.all[i] = (struct candidate_state){
            weighted_ids[i], EVERY_ANCHOR, .known_prefix.is_whole = true, .capacity_bytes = GIB};
    states.all[0].known_prefix = (struct known_prefix){40 * UNIT, branches, 40 * MIB, true};
    return states;
}

static unsigned count_moves(uint32_t blocks, uint32_t branches, bool is_whole, uint64_t load_bytes)
{
    unsigned moves = 0;
    for (uint64_t prompt = 0; prompt < 100; prompt++) {
        struct cairn_chain chain = make_chain(prompt, blocks);
        struct candidate_states states = make_states(&chain, branches);
        states.all[0].known_prefix.is_whole = is_whole;
        states.all[0].load_bytes = load_bytes;
        moves += choose_home(&states) != 0;
    }
    return moves;
}

TEST(a_prompt_leaves_its_head_only_where_the_copy_pays)
{
    ck_assert_uint_eq(count_moves(400, 0, true, 0), 0);        /* a conversation goes on */
    ck_assert_uint_eq(count_moves(45, 1, true, 0), 0);         /* its end is edited */
    ck_assert_uint_gt(count_moves(80, 1, true, 0), 60);        /* half of it is new */
    ck_assert_uint_gt(count_moves(41, 7, true, 0), 60);        /* a system prompt */
    ck_assert_uint_eq(count_moves(41, 7, false, 0), 0);        /* that is still being written */
    ck_assert_uint_eq(count_moves(41, 0, true, GIB), 0);       /* the only conversation, so far */
    ck_assert_uint_eq(count_moves(41, 0, true, 8 * GIB), 100); /* on a server that is swamped */
    ck_assert_uint_eq(count_moves(40, 7, true, 8 * GIB), 0);   /* with nothing new */
}

static uint64_t settle(struct assignments *assignments, uint32_t first, uint32_t end, uint64_t home,
                       uint64_t now_s)
{
    static const uint64_t REACHABLE[] = {1, 2, 3};
    struct proposal proposal = {.new_part = make_chain(5, end),
                                .acceptable = {(const uint8_t *)REACHABLE, sizeof REACHABLE},
                                .home = home,
                                .now_ns = now_s * NS_PER_S};
    proposal.new_part.hashes += first * sizeof *hashes;
    proposal.new_part.count -= first;
    return assignments_settle(assignments, &proposal);
}

TEST(the_pieces_of_a_request_follow_the_first_proposal)
{
    struct assignments *assignments = assignments_create();
    ck_assert_uint_eq(settle(assignments, 10, 20, 1, 100), 1);
    ck_assert_uint_eq(settle(assignments, 10, 15, 2, 100), 1); /* with a shorter chain */
    ck_assert_uint_eq(settle(assignments, 17, 20, 2, 100), 1); /* after a sibling has come */
    ck_assert_uint_eq(settle(assignments, 12, 40, 3, 101), 1); /* the next chunk */
    ck_assert_uint_eq(settle(assignments, 10, 20, 2, 200), 2); /* much later */
    ck_assert_uint_eq(settle(assignments, 50, 60, 9, 200), 9);
    ck_assert_uint_eq(settle(assignments, 50, 60, 3, 200), 3); /* that one cannot be reached */
    free(assignments);
}

static const struct {
    const char *text;
    const char *parsed; /* its addresses and its name, or a part of the refusal */
} URLS[] = {
    {"etcd://a/chat", "tcp://a:2379 chat"},
    {"etcds://a:1,[::1], etcds://c:3/x.y_z-1/", "tls://a:1 tls://[::1]:2379 tls://c:3 x.y_z-1"},
    {"dns+rdma://cairn.svc", "rdma://cairn.svc:7411 "},
    {"tcp://a:1, b ,unix:/x,y,tls://c:2", "tcp://a:1 tcp://b:7411 unix:/x,y tls://c:2 "},
    {"etcd://a:2379", "must end in /NAME"},
    {"etcd://a/two/levels", "must end in /NAME"},
    {"etcd://a?b/chat", "no host name"},
    {"etcd://me:hunter2@a/chat", "CAIRN_ETCD_USER"},
    {"etcd://a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a/chat", "limit of 16"},
    {"dns://a,b", "limit of 1"},
    {"tcp://a,:1", "host is missing"},
    {"tcp://a 7411", "a port needs HOST:"},
    {"a:1;b:2\r\nTLS://c:3/ d:4,,", "tcp://a:1 tcp://b:2 tls://c:3 tls://d:4 "},
    {"\"unix:/a b\", 'unix:/c;d' tcp://e", "unix:/a b unix:/c;d tcp://e:7411 "},
    {"tls://a unix:/b\nc:1", "tls://a:7411 unix:/b tls://c:1 "},
    {"tcp://a,unix:/b,c:1", "ambiguous"},
    {" 'ETCD://a:1/; b/Chat/'\n", "tcp://a:1 tcp://b:2379 Chat"},
    {"etcd://a/chat etcd://b/chat", "tcp://a:2379 tcp://b:2379 chat"},
    {"etcd://a/chat,b/code", "two clusters"},
    {"'Etcd://me:hunter2,x@a/chat'", "CAIRN_ETCD_USER"},
    {"DNS://a:1/\n", "tcp://a:1 "},
    {"tcp://a,etcd://b/chat", "cannot follow"},
};

TEST_ROUNDS(a_clusters_address_is_parsed_or_refused_with_the_cause, COUNT_OF(URLS))
{
    struct cluster_url url;
    struct error error;
    char text[256];
    size_t at = 0;
    ck_assert(is_cluster_url(URLS[round].text) && !is_cluster_url("unix:/x,y"));
    if (cluster_url_parse(&url, URLS[round].text, &error) != CAIRN_OK) {
        ASSERT_CONTAINS(error.text, URLS[round].parsed);
        ck_assert(!strstr(error.text, "hunter2"));
        return;
    }
    for (size_t i = 0; i < url.count; i++)
        at += (size_t)snprintf(text + at, sizeof text - at, "%s ", url.addresses[i].text);
    snprintf(text + at, sizeof text - at, "%s", url.name);
    ck_assert_str_eq(text, URLS[round].parsed);
    free(url.addresses);
}
