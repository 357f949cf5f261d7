/* The index's own structures: the arena, the growing table, and the lists of the recovery. */
#include "base/u64_array.h"
#include "storage/index/tree.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NODES = 60000 };

static struct arena *arena;
static struct tree tree;
static uint64_t numbers[NODES][CAIRN_HASH_BYTES_MAX / sizeof(uint64_t)];

/* These two are a double of a kernel with larger pages than this one, once a test asks for it. */
static size_t large_page_bytes;
static unsigned advice_count;

int getpagesize(void)
{
    return (int)MAX(large_page_bytes, (size_t)sysconf(_SC_PAGESIZE));
}

int madvise(void *addr, size_t len, int advice)
{
    advice_count++;
    errno = EINVAL;
    return (uintptr_t)addr % getpagesize() != 0
               ? -1
               : (int)syscall(SYS_madvise, addr, round_up(len, getpagesize()), advice);
}

static void start_tree(void)
{
    arena = arena_create();
    REQUIRE(arena);
    tree_init(&tree, arena, (void *)&tree, 4, 1);
}

/* Of every length that a hash may have. */
static struct slice hash_of(size_t number)
{
    numbers[number][0] = number;
    return (struct slice){(uint8_t *)numbers[number], 8 + number % (CAIRN_HASH_BYTES_MAX - 7)};
}

static bool is_resident(const void *item)
{
    unsigned char state;
    REQUIRE(mincore((char *)item - (uintptr_t)item % getpagesize(), 1, &state) == 0);
    return state & 1;
}

TEST(items_are_distinct_and_zeroed_and_empty_chunks_are_given_back_a_few_at_a_time)
{
    static uint64_t *items[NODES];
    struct slab slab;
    arena = arena_create();
    slab_init(&slab, arena, 20, &slab);
    for (int fill = 0; fill < 2; fill++) {
        for (size_t i = 0; i < NODES; i++) {
            uint64_t *item = items[i] = slab_take(&slab);
            REQUIRE(item && (item[0] | item[1] | item[2]) == 0 && item_owner(item) == &slab);
            REQUIRE(handle_item(arena, handle_of(item)) == item);
            item[0] = item[1] = item[2] = i + 1;
        }
        for (size_t i = 0; i < NODES; i++) {
            REQUIRE(items[i][0] == i + 1 && items[i][2] == i + 1);
            slab_return(items[i]);
        }
        ck_assert(is_resident(items[NODES / 2]));
        for (bool has_more = true; has_more;) {
            advice_count = 0;
            has_more = arena_trim(arena);
            ck_assert_uint_le(advice_count, ARENA_TRIMS_MAX);
        }
        ck_assert(!is_resident(items[NODES / 2]));
    }
    slab_clear(&slab);
    arena_destroy(arena);
}

static void clear_and_trim(struct slab *slab)
{
    slab_clear(slab);
    while (arena_trim(arena))
        continue;
}

TEST_ROUNDS(a_page_of_several_chunks_is_given_back_with_the_last_of_them, 2)
{
    enum { ITEMS = 40, WORDS = CHUNK_BYTES / 2 / sizeof(uint64_t) }; /* one item a chunk */
    large_page_bytes = round == 0 ? 64 * KIB : 256 * KIB;
    struct slab slabs[2];
    uint64_t *items[ITEMS];
    arena = arena_create();
    for (size_t i = 0; i < 2; i++)
        slab_init(&slabs[i], arena, WORDS * sizeof(uint64_t), NULL);
    for (size_t fill = 0; fill < 4; fill++) {
        for (size_t i = 0; i < ITEMS; i++) {
            REQUIRE(items[i] = slab_take(&slabs[i % 2]));
            items[i][0] = items[i][WORDS - 1] = i + 1;
        }
        size_t kept = fill % 2;
        clear_and_trim(&slabs[!kept]);
        for (size_t i = kept; i < ITEMS; i += 2)
            ck_assert(items[i][0] == i + 1 && items[i][WORDS - 1] == i + 1);
        clear_and_trim(&slabs[kept]);
        for (size_t i = 0; i < ITEMS; i++) {
            bool shares_the_arenas_page = (char *)items[i] < (char *)arena + getpagesize();
            ck_assert(shares_the_arenas_page || !is_resident(items[i]));
        }
    }
    arena_destroy(arena);
}

TEST(nodes_are_found_while_the_table_doubles_a_few_buckets_at_a_time)
{
    start_tree();
    random_seed(1);
    size_t adds_while_doubling = 0;
    for (size_t i = 0; i < NODES; i++) {
        uint64_t moved = tree.moved_count;
        REQUIRE(!tree_find(&tree, hash_of(i)) && tree_add(&tree, hash_of(i)));
        REQUIRE(tree.moved_count <= moved + 16);
        adds_while_doubling += tree.old_buckets != NULL;
        struct slice hash = hash_of(random_below((uint32_t)i + 1));
        struct node *node = tree_find(&tree, hash);
        REQUIRE(node && node_keyspace(node) == (void *)&tree);
        tree_remove(&tree, node);
        REQUIRE(!tree_find(&tree, hash) && tree_add(&tree, hash));
    }
    ck_assert_uint_gt(adds_while_doubling, 1000);
    ck_assert_uint_eq(tree.node_count, NODES);
    tree_clear(&tree);
}

TEST(a_walk_meets_each_node_once_while_the_table_grows)
{
    static uint8_t meetings[NODES];
    start_tree();
    size_t count = 0;
    while (count < 1000)
        REQUIRE(tree_add(&tree, hash_of(count++)));
    for (uint64_t position = 0; position != TREE_END;) {
        struct node *node = tree_next_bucket(&tree, &position);
        for (uint64_t number; node; node = node_next_in_bucket(node)) {
            memcpy(&number, node_hash(node).data, sizeof number);
            meetings[number]++;
        }
        for (int i = 0; i < 5 && count < NODES; i++)
            REQUIRE(tree_add(&tree, hash_of(count++)));
    }
    ck_assert_uint_gt(count, 16000);
    for (size_t i = 0; i < count; i++)
        REQUIRE(meetings[i] == 1 || (i >= 1000 && meetings[i] == 0));
    tree_clear(&tree);
}

TEST(a_node_takes_and_loses_every_slot_in_any_order)
{
    static struct object *objects[LAYOUT_SLOTS_MAX];
    struct slab slab;
    start_tree();
    slab_init(&slab, arena, sizeof(struct object), NULL);
    struct node *node = tree_add(&tree, hash_of(0));
    for (uint32_t step = 0; step < 2 * LAYOUT_SLOTS_MAX; step++) {
        uint32_t slot = step * (step < LAYOUT_SLOTS_MAX ? 1237 : 2999) % LAYOUT_SLOTS_MAX;
        REQUIRE(node_find_object(node, slot) == objects[slot]);
        if (step < LAYOUT_SLOTS_MAX) {
            objects[slot] = slab_take(&slab);
            objects[slot]->slot = slot;
            REQUIRE(node_add_object(&tree, node, objects[slot]));
        } else {
            node_remove_object(&tree, node, objects[slot]);
            REQUIRE(!node_find_object(node, slot));
        }
    }
    ck_assert_uint_eq(node->object_count + node->groups[0].shards, 0);
    tree_clear(&tree);
}

TEST(words_are_sorted_by_their_high_bits_and_equal_ones_keep_their_order)
{
    struct u64_array words = {0};
    uint64_t sum = 0;
    random_seed(1);
    for (uint64_t i = 0; i < NODES; i++) {
        u64_array_add(&words, (uint64_t)(random_below(5000) * 858993) << 32 | i);
        sum += words.all[i];
    }
    ck_assert(u64_array_sort(&words, 32));
    for (size_t i = 0; i < NODES; i++) {
        REQUIRE(i == 0 || words.all[i - 1] < words.all[i]);
        sum -= words.all[i];
    }
    ck_assert_uint_eq(sum, 0);
    u64_array_free(&words);
}
