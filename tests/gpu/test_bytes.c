/* The right bytes arrive, whatever the buffers' shape and wherever they lie. */
#include "tests/gpu/suite.h"

#include <pthread.h>

GPU_TEST(registered_memory_makes_a_round_trip, EVERY_TRANSPORT)
{
    struct buffer from = pool_create(0, MIB);
    struct buffer to = pool_create(0, MIB);
    round_trip(&from, 1, &to, 1);
}

GPU_TEST(unregistered_memory_makes_a_round_trip, EVERY_TRANSPORT)
{
    struct buffer from = buffer_create(0, MIB);
    struct buffer to = buffer_create(0, MIB);
    round_trip(&from, 1, &to, 1);
}

/* Larger than a staging buffer, and than one page-locked piece of the pool. */
GPU_TEST(a_large_object_makes_a_round_trip, EVERY_TRANSPORT)
{
    page_lock_servers_pool();
    struct buffer buffer = buffer_create(0, 33 * MIB + 4099);
    round_trip(&buffer, 1, &buffer, 1);
}

GPU_TEST(unaligned_segments_leave_their_neighbours_alone, EVERY_TRANSPORT)
{
    struct buffer memory = buffer_create(0, 64 * KIB);
    OK(cairn_register(rig.client, memory.address + 3, memory.bytes - 10));
    struct buffer segments[] = {part(memory, 3, 1), part(memory, 4095, 4099), part(memory, 9001, 0),
                                part(memory, 20001, 45528)};
    struct buffer gaps[] = {part(memory, 0, 3), part(memory, 4, 4091), part(memory, 8194, 11807),
                            part(memory, 65529, 7)};
    fill(gaps, COUNT_OF(gaps), 1);
    round_trip(segments, COUNT_OF(segments), segments, COUNT_OF(segments));
    EXPECT_PATTERN(gaps, COUNT_OF(gaps), 1);
}

/* More than one batch of copies holds, and in falling order, so that none can be joined. */
GPU_TEST(an_object_may_have_thousands_of_segments, EVERY_TRANSPORT)
{
    static struct buffer segments[5000];
    const size_t bytes = 101;
    struct buffer pool = pool_create(0, COUNT_OF(segments) * bytes);
    if (rig.fake)
        rig.fake->set(DOUBLE_DELAY_US, 0);
    for (size_t i = 0; i < COUNT_OF(segments); i++)
        segments[i] = part(pool, pool.bytes - (i + 1) * bytes, bytes);
    round_trip(segments, COUNT_OF(segments), segments, COUNT_OF(segments));
}

GPU_TEST(segments_of_neighbouring_allocations_are_not_joined, EVERY_TRANSPORT)
{
    struct buffer halves[] = {pool_create(0, 2 * MIB), pool_create(0, 2 * MIB)};
    EXPECT(!rig.fake || halves[1].address == halves[0].address + halves[0].bytes);
    round_trip(halves, 2, halves, 2);
}

GPU_TEST(a_segment_may_be_repeated, EVERY_TRANSPORT)
{
    struct buffer source = pool_create(0, 70001);
    struct buffer target = pool_create(0, 2 * source.bytes);
    fill(&source, 1, 1);
    OK(put(1, (struct buffer[]){source, source}, 2));
    OK(get(1, &target, 1));
    for (size_t i = 0; i < 2; i++) {
        struct buffer half = part(target, i * source.bytes, source.bytes);
        EXPECT_PATTERN(&half, 1, 1);
    }
    fill(&source, 1, 2);
    OK(get(1, (struct buffer[]){source, source}, 2));
    EXPECT_PATTERN(&source, 1, 1);
}

GPU_TEST(host_and_gpu_segments_mix, EVERY_TRANSPORT)
{
    struct buffer locked = {.bytes = 5000, .device = HOST};
    device_enter(0);
    CU(cuMemHostAlloc((void **)&locked.address, locked.bytes, 0));
    device_leave();
    struct buffer from[] = {buffer_create(HOST, 1001), pool_create(0, 300000), locked,
                            buffer_create(0, 3 * MIB + 1), buffer_create(HOST, MIB)};
    struct buffer to[] = {from[3], from[4], from[1], from[0], from[2]};
    round_trip(from, COUNT_OF(from), to, COUNT_OF(to));
}

GPU_TEST(managed_and_virtual_memory_make_a_round_trip, EVERY_TRANSPORT)
{
    struct buffer managed = buffer_create_managed(0, 3 * MIB);
    struct buffer chunks = buffer_create_virtual(0, 3, true);
    struct buffer across = part(chunks, MIB + 1, managed.bytes);
    OK(cairn_register(rig.client, managed.address, managed.bytes));
    OK(cairn_register(rig.client, chunks.address, chunks.bytes));
    round_trip(&managed, 1, &across, 1);
    round_trip(&across, 1, &managed, 1);
}

/* Like an engine's blocks: each has a segment in every layer. They take several lanes. */
GPU_TEST(a_batch_has_a_status_for_each_object, EVERY_TRANSPORT)
{
    enum { BLOCKS = 24, LAYERS = 3, ABSENT = 7, SEGMENT_BYTES = 130000 };
    struct buffer blocks[BLOCKS][LAYERS];
    struct cairn_object objects[BLOCKS];
    for (size_t layer = 0; layer < LAYERS; layer++) {
        struct buffer pool = (layer == 1 ? buffer_create : pool_create)(0, BLOCKS * SEGMENT_BYTES);
        for (size_t i = 0; i < BLOCKS; i++)
            blocks[i][layer] = part(pool, i * SEGMENT_BYTES, SEGMENT_BYTES);
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        fill(blocks[i], LAYERS, i);
        objects[i] = object_of(i == ABSENT ? BLOCKS : i, blocks[i], LAYERS);
    }
    OK(cairn_put(rig.cache, NULL, objects, BLOCKS, NULL));
    for (size_t i = 0; i < BLOCKS; i++) {
        OK(objects[i].status);
        objects[i] = object_of(i, blocks[BLOCKS - 1 - i], LAYERS);
    }
    OK(cairn_get(rig.cache, NULL, objects, BLOCKS, NULL));
    for (size_t i = 0; i < BLOCKS; i++) {
        EXPECT_STATUS(objects[i].status, i == ABSENT ? CAIRN_MISS : CAIRN_OK);
        if (i != ABSENT)
            EXPECT_PATTERN(blocks[BLOCKS - 1 - i], LAYERS, i);
    }
}

/* Each direction is checked against segments, so that two mistakes cannot cancel out. */
GPU_TEST(a_paged_cache_moves_by_block_ids, EVERY_TRANSPORT)
{
    enum { BLOCKS = 40, LAYERS = 5, PAGE_BYTES = 8192, STRIDE = PAGE_BYTES + 256 };
    struct buffer pages[BLOCKS][LAYERS];
    struct cairn_layer layers[LAYERS];
    for (size_t k = 0; k < LAYERS; k++) {
        struct buffer pool = pool_create(0, BLOCKS * STRIDE);
        layers[k] = (struct cairn_layer){
            .address = pool.address, .stride = STRIDE, .page_bytes = PAGE_BYTES};
        for (size_t i = 0; i < BLOCKS; i++)
            pages[i][k] = part(pool, i * STRIDE, PAGE_BYTES);
    }
    struct cairn_paged_buffer *paged;
    EXPECT_STATUS(cairn_paged_buffer_create(layers, LAYERS, BLOCKS * 100000, &paged),
                  CAIRN_INVALID);
    OK(cairn_paged_buffer_create(layers, LAYERS, BLOCKS, &paged));
    struct cairn_object objects[BLOCKS];
    struct cairn_block blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) {
        objects[i] = object_of(i, NULL, 0);
        blocks[i] = (struct cairn_block){paged, i * 7 % BLOCKS};
        fill(pages[blocks[i].id], LAYERS, i);
    }
    OK(cairn_put_blocks(rig.cache, NULL, objects, BLOCKS, blocks, NULL));
    for (size_t i = 0; i < BLOCKS; i++) {
        expect_stored(i, LAYERS * PAGE_BYTES, i);
        blocks[i].id = BLOCKS - 1 - i;
    }
    OK(cairn_get_blocks(rig.cache, NULL, objects, BLOCKS, blocks, NULL));
    for (size_t i = 0; i < BLOCKS; i++)
        EXPECT_PATTERN(pages[blocks[i].id], LAYERS, i);
    cairn_paged_buffer_destroy(paged);
}

/* Two heads of every token, which change places on their way back. */
GPU_TEST(strided_slices_move_and_leave_the_rows_between_them_alone, EVERY_TRANSPORT)
{
    enum { HEADS = 3, ROWS = 37, ROW_BYTES = 528, STRIDE = HEADS * ROW_BYTES };
    struct buffer pool = pool_create(0, 2 * ROWS * STRIDE);
    struct buffer rows[HEADS][ROWS];
    struct cairn_paged_buffer *heads[HEADS];
    for (size_t k = 0; k < HEADS; k++) {
        struct cairn_layer layer = {.address = part(pool, k * ROW_BYTES, ROW_BYTES).address,
                                    .stride = (size_t)ROWS * STRIDE,
                                    .page_bytes = (size_t)ROWS * ROW_BYTES,
                                    .row_bytes = ROW_BYTES,
                                    .row_stride = STRIDE};
        OK(cairn_paged_buffer_create(&layer, 1, 2, &heads[k]));
        for (size_t i = 0; i < ROWS; i++)
            rows[k][i] = part(pool, (ROWS + i) * STRIDE + k * ROW_BYTES, ROW_BYTES);
        fill(rows[k], ROWS, k);
    }
    struct cairn_object objects[] = {object_of(0, NULL, 0), object_of(2, NULL, 0)};
    struct cairn_block from[] = {{heads[0], 1}, {heads[2], 1}};
    struct cairn_block to[] = {from[1], from[0]};
    OK(cairn_put_blocks(rig.cache, NULL, objects, 2, from, NULL));
    expect_stored(2, ROWS * ROW_BYTES, 2);
    OK(cairn_get_blocks(rig.cache, NULL, objects, 2, to, NULL));
    for (size_t k = 0; k < HEADS; k++) {
        EXPECT_PATTERN(rows[k], ROWS, HEADS - 1 - k);
        cairn_paged_buffer_destroy(heads[k]);
    }
}

GPU_TEST(one_object_may_span_two_gpus, EVERY_TRANSPORT | NEEDS_TWO_GPUS)
{
    struct buffer from[] = {pool_create(0, MIB), pool_create(1, MIB + 1), buffer_create(0, 77),
                            buffer_create(1, MIB)};
    struct buffer to[] = {from[3], from[2], from[1], from[0]};
    round_trip(from, COUNT_OF(from), to, COUNT_OF(to));
}

static void *load_repeatedly(void *argument)
{
    for (size_t i = 0; i < 8; i++)
        OK(get(1, argument, 1));
    return NULL;
}

GPU_TEST(threads_that_never_used_cuda_load_at_once, EVERY_TRANSPORT)
{
    struct buffer targets[4];
    pthread_t threads[COUNT_OF(targets)];
    store(1, 256 * KIB, 1);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = (i % 2 ? buffer_create : pool_create)(0, 256 * KIB);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        EXPECT(pthread_create(&threads[i], NULL, load_repeatedly, &targets[i]) == 0);
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        pthread_join(threads[i], NULL);
        EXPECT_PATTERN(&targets[i], 1, 1);
    }
}

static CUcontext current_context(void)
{
    CUcontext context;
    CU(cuCtxGetCurrent(&context));
    return context;
}

static void use_every_call(int device)
{
    CUcontext before = current_context();
    struct buffer pool = pool_create(device, MIB);
    round_trip(&pool, 1, &pool, 1);
    path_of(pool);
    OK(cairn_unregister(rig.client, pool.address));
    EXPECT(current_context() == before);
}

GPU_TEST(a_thread_without_a_context_is_left_without_one, EVERY_TRANSPORT)
{
    EXPECT(current_context() == NULL);
    use_every_call(0);
}

GPU_TEST(the_callers_device_stays_current, EVERY_TRANSPORT | NEEDS_TWO_GPUS)
{
    device_enter(1);
    use_every_call(0);
    device_leave();
    EXPECT(current_context() == NULL);
}

GPU_TEST(addresses_that_are_reserved_but_not_mapped_are_refused, MAPPED)
{
    struct buffer mapped = buffer_create_expandable(0, 2);
    struct cairn_layer layer = {
        .address = mapped.address, .stride = 8 * KIB, .page_bytes = 8 * KIB};
    struct cairn_paged_buffer *paged;
    size_t blocks = mapped.bytes / layer.stride;
    EXPECT_STATUS(cairn_paged_buffer_create(&layer, 1, blocks + 1, &paged), CAIRN_INVALID);
    OK(cairn_paged_buffer_create(&layer, 1, blocks, &paged));
    cairn_paged_buffer_destroy(paged);
    mapped.bytes += 16;
    EXPECT_STATUS(put(1, &mapped, 1), CAIRN_INVALID);
}

GPU_TEST(a_segment_beyond_its_allocation_is_refused, EVERY_TRANSPORT)
{
    /* Of an odd size, so that no other allocation can follow it at once. */
    struct buffer buffer = buffer_create(0, 2 * MIB + 100);
    store(1, buffer.bytes + 1, 1);
    buffer.bytes++;
    EXPECT_STATUS(get(1, &buffer, 1), CAIRN_INVALID);
    EXPECT_STATUS(put(2, &buffer, 1), CAIRN_INVALID);
    EXPECT_STATUS(cairn_register(rig.client, buffer.address, buffer.bytes), CAIRN_INVALID);
}
