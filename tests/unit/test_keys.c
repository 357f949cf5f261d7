/* Chains, keys' text form, and the checks of a batch's entries. */
#include "keys/batch.h"
#include "keys/key.h"
#include "tests/unit/unit.h"

/* From a Python script that followed docs/layouts.md. */
static const struct {
    enum cairn_hash hash;
    const char *salt;
    const char *hex;
} CHAINS[] = {
    {CAIRN_HASH_SHA256, "",
     "99f4b1ae293c0da5af03a805579e632b1345f0d3c01db489e73f3e7f5dc525c6"
     "32634ed5191b59c69e0b69797348eaa90bd11397029cbb168ad6d1297d14d5d3"},
    {CAIRN_HASH_SHA256, "salt",
     "116ecb21bb86214e3719444c57a1eb3ce75ecad64833c827011b2d881536162f"
     "c4507449835027ecb179ae90226eb867e17274aa265d3f0d5b9fe4846f64899c"},
    {CAIRN_HASH_XXH3_128, "", "06db3242997ccedbe80ea51488c49774 4505dd3ac57aef8c7718c390bd25cfb6"},
    {CAIRN_HASH_XXH3_128, "salt",
     "4b336175de1fbd3ea46ff3ba9dbcfa21 36536d810baaacb4815e530db46826f6"},
};

TEST_ROUNDS(chains_are_pinned_and_drop_a_partial_unit, COUNT_OF(CHAINS))
{
    static const uint32_t TOKENS[] = {1, 2, 3, UINT32_MAX, 5};
    struct slice salt = {(const uint8_t *)CHAINS[round].salt, strlen(CHAINS[round].salt)};
    struct cairn_chain *chain;
    struct error error;
    ASSERT_OK(chain_from_tokens(2, TOKENS, 5, salt, CHAINS[round].hash, &chain, &error));
    ck_assert_uint_eq(chain->count, 2);
    assert_hex((struct slice){chain->hashes, 2 * chain->hash_bytes}, CHAINS[round].hex);
    ck_assert_ptr_eq(chain_hash_at(chain, 2, 4).data, chain->hashes + chain->hash_bytes);
    free(chain);
}

TEST(chains_beyond_the_limits_are_refused)
{
    static uint32_t tokens[CHAIN_HASHES_MAX + 1];
    struct cairn_chain *chain;
    struct error error;
    struct slice salt = {0};
    ASSERT_STATUS(
        chain_from_tokens(1, tokens, COUNT_OF(tokens), salt, CAIRN_HASH_SHA256, &chain, &error),
        CAIRN_LIMIT);
    ASSERT_STATUS(chain_from_tokens(1, tokens, 1, salt, 99, &chain, &error), CAIRN_INVALID);
    const uint8_t *hashes = (uint8_t *)tokens;
    ASSERT_OK(chain_check(&(struct cairn_chain){0}, &error));
    ASSERT_OK(chain_check(&(struct cairn_chain){hashes, 64, 1}, &error));
    ASSERT_STATUS(chain_check(&(struct cairn_chain){hashes, 7, 1}, &error), CAIRN_INVALID);
    ASSERT_STATUS(chain_check(&(struct cairn_chain){hashes, 65, 1}, &error), CAIRN_INVALID);
    ASSERT_STATUS(chain_check(&(struct cairn_chain){NULL, 8, 1}, &error), CAIRN_INVALID);
}

#define FINGERPRINT "#0102030000000000000000000000000f"

TEST(a_keys_text_is_pinned)
{
    struct key key = {"m", {{1, 2, 3, [15] = 15}}, .group = 4, .shard = 5, 8, {0xab, [7] = 1}};
    struct key_text text = key_format(&key);
    ck_assert_str_eq(text.text, "m" FINGERPRINT "@shard:5@group:4@ab00000000000001");
}

TEST(random_keys_survive_their_text_form)
{
    static const char LETTERS[] = "a@#: 7";
    random_seed(1);
    for (int i = 0; i < 2000; i++) {
        struct key key = {.group = random_below(UINT32_MAX), .shard = random_below(UINT32_MAX)};
        key.hash_bytes = i == 0 ? CAIRN_HASH_BYTES_MAX : 8 + random_below(57);
        for (size_t k = i == 0 ? LAYOUT_NAME_BYTES_MAX : 1 + random_below(20); k-- > 0;)
            key.name[k] = LETTERS[random_below(sizeof LETTERS - 1)];
        for (size_t k = 0; k < key.hash_bytes; k++)
            key.hash[k] = key.fingerprint.bytes[k % 16] = (uint8_t)random_below(256);
        struct key_text text = key_format(&key);
        struct key again;
        struct error error;
        REQUIRE(key_parse(&again, text.text, &error) == CAIRN_OK);
        REQUIRE(memcmp(&again, &key, sizeof key) == 0);
    }
}

static const char *const BAD_KEYS[][2] = {
    {"", "a hash of 8 to 64"},
    {"m" FINGERPRINT "@shard:0@group:0@00112233445566", "a hash of 8 to 64"},
    {"m" FINGERPRINT "@shard:0@group:0@00112233445566778", "a hash of 8 to 64"},
    {"m" FINGERPRINT "@shard:0@group:0@001122334455667g", "a hash of 8 to 64"},
    {"m" FINGERPRINT "@group:0@shard:0@0011223344556677", "before the hash"},
    {"m" FINGERPRINT "@shard:4294967296@group:0@0011223344556677", "before the group"},
    {"m#01@shard:0@group:0@0011223344556677", "32 hex digits"},
    {FINGERPRINT "@shard:0@group:0@0011223344556677", "a layout's name"},
};

TEST_ROUNDS(a_refused_key_names_its_fault, COUNT_OF(BAD_KEYS))
{
    struct key key;
    struct error error;
    ASSERT_STATUS(key_parse(&key, BAD_KEYS[round][0], &error), CAIRN_INVALID);
    ASSERT_CONTAINS(error.text, BAD_KEYS[round][1]);
}

static const struct {
    struct batch_entry entry;
    const char *fault;
    enum cairn_status status;
    bool is_bare;
} BAD_ENTRIES[] = {
    {{2, 0, 8}, "groups are 0 to 1", CAIRN_WRONG_KEY},
    {{0, 1, 8}, "shards are 0 to 0", CAIRN_WRONG_KEY},
    {{0, 0, 0}, "multiples of 8", CAIRN_WRONG_POSITION},
    {{0, 0, 4}, "multiples of 8", CAIRN_WRONG_POSITION},
    {{0, 0, 16}, "ends at token 12", CAIRN_WRONG_POSITION},
    {{1, 0, 8}, "a blob has no position", CAIRN_WRONG_POSITION},
    {{0, 0, .hash.bytes = 7}, "8 to 64 bytes", CAIRN_WRONG_KEY, true},
};

TEST_ROUNDS(a_refused_entry_names_its_fault, COUNT_OF(BAD_ENTRIES))
{
    static const char JSON[] = "{\"name\":\"m\",\"unit_tokens\":4,\"groups\":[{\"kind\":"
                               "\"attention\",\"block_tokens\":8},{\"kind\":\"blob\"}]}";
    struct layout *layout;
    struct error error;
    ASSERT_OK(layout_parse(JSON, strlen(JSON), &layout, &error));
    struct batch batch = {!BAD_ENTRIES[round].is_bare, .chain.count = 3};
    ASSERT_STATUS(batch_check_entry(layout, &batch, &BAD_ENTRIES[round].entry, &error),
                  BAD_ENTRIES[round].status);
    ASSERT_CONTAINS(error.text, BAD_ENTRIES[round].fault);
    layout_free(layout);
}
