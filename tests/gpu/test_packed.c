/* A GPU packs and unpacks its own buffers, and shares what it stores with the CPU. */
#include "tests/gpu/suite.h"

#define PACKED_CHUNK_BYTES (256 * KIB)
#define GUARD_BYTES (4 * KIB)

/* Group 1 has blobs. The rig's keys and objects are group 0's. */
static void open_packed(size_t bytes)
{
    char layout[256];
    snprintf(layout, sizeof layout,
             "{\"name\": \"packed\", \"unit_tokens\": 1, \"groups\": [{\"kind\": \"attention\", "
             "\"block_tokens\": 1, \"bytes\": %zu, \"pack\": \"bf16-v1\"}, {\"kind\": \"blob\"}]}",
             bytes);
    OK(cairn_open(rig.client, layout, NULL, 0, NULL, &rig.cache));
}

static uint64_t packed_bytes(uint64_t key)
{
    struct cairn_object object = object_of(key, NULL, 0);
    struct cairn_info info;
    OK(cairn_stat(rig.cache, NULL, &object, 1, &info, NULL));
    OK(object.status);
    return info.packed_bytes;
}

static struct double_counts counts(void)
{
    return rig.fake ? rig.fake->counts() : (struct double_counts){0};
}

/* The buffers get what the CPU has packed, and the CPU gets what they have put. `fallback` is why
 * the CPU must do their part too, or "". */
static void exchange_with_cpu(const struct buffer *buffers, size_t count, const char *fallback)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += buffers[i].bytes;
    open_packed(bytes);
    OK(cairn_purge(rig.cache, NULL, NULL));
    store(1, bytes, PACKABLE(1));
    fill(buffers, count, 0);
    OK(get(1, buffers, count));
    EXPECT_PATTERN(buffers, count, PACKABLE(1));
    uint64_t launches = counts().pack_launches;
    fill(buffers, count, PACKABLE(2));
    OK(put(2, buffers, count));
    expect_stored(2, bytes, PACKABLE(2));
    EXPECT(packed_bytes(2) > 0 && packed_bytes(2) < bytes / 1.3);
    const char *reason = client_text("gpu_packing_fallback");
    EXPECT_MSG(*fallback ? !!strstr(reason, fallback) : !*reason, "the fallback is \"%s\"", reason);
    EXPECT(!rig.fake || (counts().pack_launches > launches) == !*fallback);
}

/* Its size is odd, and more than a staging chunk or a workspace takes. */
GPU_TEST(a_large_packed_object_is_the_same_for_a_gpu_and_the_cpu, EVERY_TRANSPORT)
{
    struct buffer buffer = part(pool_create(0, 9 * MIB), 3, 8 * MIB + 300001);
    exchange_with_cpu(&buffer, 1, "");
}

GPU_TEST(packed_pages_leave_their_neighbours_alone, EVERY_TRANSPORT)
{
    struct buffer pages[75];
    struct buffer gaps[COUNT_OF(pages)];
    size_t page_bytes = 8 * KIB + 16; /* so that rows and chunks end within pages */
    struct buffer pool = pool_create(0, COUNT_OF(pages) * (page_bytes + 16));
    if (rig.fake)
        rig.fake->set(DOUBLE_DELAY_US, 0);
    for (size_t i = 0, at = 0; i < COUNT_OF(pages); i++, at += page_bytes + 16) {
        pages[COUNT_OF(pages) - 1 - i] = part(pool, at, page_bytes);
        gaps[i] = part(pool, at + page_bytes, 16);
    }
    fill(gaps, COUNT_OF(gaps), 1);
    exchange_with_cpu(pages, COUNT_OF(pages), "");
    EXPECT_PATTERN(gaps, COUNT_OF(gaps), 1);
}

GPU_TEST(a_strided_slice_is_packed_and_unpacked_in_place, EVERY_TRANSPORT)
{
    struct buffer rows[2][100]; /* of each head */
    struct buffer pool = pool_create(0, 2 * KIB * COUNT_OF(*rows));
    struct cairn_chain chain = {(const uint8_t *)&(uint64_t){1}, sizeof(uint64_t), 1};
    if (rig.fake)
        rig.fake->set(DOUBLE_DELAY_US, 0);
    for (size_t i = 0; i < 2 * COUNT_OF(*rows); i++)
        rows[i % 2][i / 2] = part(pool, i * KIB, KIB);
    open_packed(pool.bytes / 2);
    fill(&pool, 1, 0);
    fill(rows[0], COUNT_OF(*rows), PACKABLE(1));
    for (size_t head = 0; head < 2; head++) {
        struct cairn_layer layer = {.address = rows[head]->address,
                                    .stride = pool.bytes,
                                    .page_bytes = pool.bytes / 2,
                                    .row_bytes = KIB,
                                    .row_stride = 2 * KIB};
        struct cairn_paged_buffer *paged;
        struct cairn_object object = {.end_token = 1};
        OK(cairn_paged_buffer_create(&layer, 1, 1, &paged));
        OK((head == 0 ? cairn_put_blocks : cairn_get_blocks)(
            rig.cache, &chain, &object, 1, &(struct cairn_block){paged, 0}, NULL));
        OK(object.status);
        cairn_paged_buffer_destroy(paged);
    }
    EXPECT_PATTERN(rows[0], COUNT_OF(*rows), PACKABLE(1));
    EXPECT_PATTERN(rows[1], COUNT_OF(*rows), PACKABLE(1));
    EXPECT(packed_bytes(1) > 0 && !*client_text("gpu_packing_fallback"));
}

/* Several lanes take it. Its objects are packed, plain, half of each, and blobs, in turn. */
GPU_TEST(a_batch_may_mix_what_packs_with_what_does_not, EVERY_TRANSPORT)
{
    struct cairn_object objects[12];
    struct buffer halves[COUNT_OF(objects)][2];
    uint64_t seeds[COUNT_OF(objects)][2];
    size_t bytes = 2 * PACKED_CHUNK_BYTES - 1;
    struct buffer pool = pool_create(0, COUNT_OF(objects) * bytes);
    open_packed(bytes);
    for (size_t i = 0; i < COUNT_OF(objects); i++) {
        halves[i][0] = part(pool, i * bytes, PACKED_CHUNK_BYTES);
        halves[i][1] = part(pool, i * bytes + PACKED_CHUNK_BYTES, bytes - PACKED_CHUNK_BYTES);
        seeds[i][0] = i % 4 == 0 ? PACKABLE(i) : i;
        seeds[i][1] = i % 2 == 0 ? PACKABLE(100 + i) : 100 + i;
        for (size_t half = 0; half < 2; half++)
            fill(&halves[i][half], 1, seeds[i][half]);
        objects[i] = object_of(i, halves[i], 2);
        objects[i].group = i % 4 == 3;
    }
    OK(cairn_put(rig.cache, NULL, objects, COUNT_OF(objects), NULL));
    fill(&pool, 1, 1000);
    OK(cairn_get(rig.cache, NULL, objects, COUNT_OF(objects), NULL));
    for (size_t i = 0; i < COUNT_OF(objects); i++) {
        OK(objects[i].status);
        for (size_t half = 0; half < 2; half++)
            EXPECT_PATTERN(&halves[i][half], 1, seeds[i][half]);
    }
    EXPECT(0 < packed_bytes(0) && packed_bytes(0) < packed_bytes(2) && packed_bytes(1) == 0);
    EXPECT(!*client_text("gpu_packing_fallback"));
}

/* ---- What crosses the link ---- */

/* The bytes that a packed put and a packed get have copied between the GPU and the host. */
static uint64_t link_bytes_of_round_trip(void)
{
    struct buffer pool = pool_create(0, MIB);
    exchange_with_cpu(&pool, 1, "");
    uint64_t before = counts().link_bytes;
    OK(put(3, &pool, 1));
    OK(get(3, &pool, 1));
    return counts().link_bytes - before;
}

GPU_TEST(only_packed_bytes_cross_the_link, MAPPED | TCP | NEEDS_DOUBLE)
{
    uint64_t bytes = link_bytes_of_round_trip();
    EXPECT_EQUAL(bytes, 2 * (packed_bytes(3) - 64)); /* the header stays on the host */
}

GPU_TEST(packed_bytes_go_between_the_nic_and_the_gpu_directly, RDMA | NEEDS_DOUBLE)
{
    EXPECT_EQUAL(link_bytes_of_round_trip(), 0);
    EXPECT(counts().flushes > 0);
}

GPU_TEST(packed_bytes_are_staged_without_gpudirect, RDMA | NEEDS_DOUBLE)
{
    rig.fake->set(DOUBLE_GPUDIRECT, 0);
    EXPECT(link_bytes_of_round_trip() > MIB);
}

GPU_TEST(packed_bytes_are_staged_where_the_pool_is_not_page_locked, MAPPED | NEEDS_DOUBLE)
{
    rig.fake->set(DOUBLE_LOCK_SHARED, 0);
    EXPECT(link_bytes_of_round_trip() > MIB);
}

/* ---- Beside other work ---- */

/* It allocates the workspaces and checks the kernel. */
GPU_TEST(the_first_packed_transfer_neither_waits_for_the_model_nor_ruins_a_capture,
         MAPPED | RDMA | NEEDS_DOUBLE)
{
    static struct producer stalled;
    struct buffer pool = pool_create(0, MIB);
    CUstream captured = stream_create(0);
    open_packed(MIB);
    store(1, MIB, PACKABLE(1));
    producer_start(&stalled, stream_create(0), buffer_create(0, KIB), 1);
    device_enter(0);
    CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(get(1, &pool, 1));
    CU(cuStreamEndCapture(captured, &(CUgraph){0}));
    stalled.may_go = true;
    EXPECT(counts().pack_launches > 0 && !*client_text("gpu_packing_fallback"));
    EXPECT_PATTERN(&pool, 1, PACKABLE(1));
}

GPU_TEST(a_cancel_waits_for_the_unpacking_already_issued, MAPPED | TCP | RDMA | NEEDS_DOUBLE)
{
    struct buffer pool = pool_create(0, 9 * MIB); /* so that a second round is left to cancel */
    struct cairn_object object = object_of(1, &pool, 1);
    open_packed(pool.bytes);
    store(1, pool.bytes, PACKABLE(1));
    OK(get(1, &pool, 1));
    uint64_t launches = counts().pack_launches;
    rig.fake->set(DOUBLE_HOLD, 1);
    EXPECT_STATUS(
        cairn_get(rig.cache, NULL, &object, 1, CAIRN_OPTIONS(.queue = rig.queue, .id = 1)),
        CAIRN_PENDING);
    WAIT_UNTIL(counts().pack_launches > launches);
    OK(cairn_queue_cancel(rig.queue, 1));
    EXPECT_STATUS(outcome(1, CHANCE_MS), CAIRN_PENDING);
    rig.fake->set(DOUBLE_HOLD, 0);
    EXPECT_STATUS(outcome(1, PATIENCE_MS), CAIRN_CANCELLED);
    EXPECT_EQUAL(counts().queued_copies, 0);
    EXPECT_EQUAL(counts().pack_launches, launches + 1);
}

/* ---- Damage ---- */

/* Where the only packed object of the rig's server lies in this process's mapping of the pool. */
static uint8_t *find_in_pool(void)
{
    char line[512];
    void *start = NULL;
    FILE *maps = fopen("/proc/self/maps", "re");
    EXPECT(maps);
    while (!start && fgets(line, sizeof line, maps))
        start = strstr(line, "cairn-pool") ? as_pointer(strtoull(line, NULL, 16)) : NULL;
    fclose(maps);
    uint8_t *object = start ? memmem(start, POOL_BYTES, "CPK\1", 4) : NULL;
    EXPECT(object);
    return object;
}

GPU_TEST(a_damaged_packed_object_fails_alone_and_within_its_buffer, EVERY_TRANSPORT)
{
    size_t bytes = PACKED_CHUNK_BYTES + 1001;
    struct buffer pool = pool_create(0, 2 * bytes + 2 * GUARD_BYTES);
    struct buffer guards[] = {part(pool, 0, GUARD_BYTES),
                              part(pool, GUARD_BYTES + bytes, GUARD_BYTES)};
    struct buffer buffers[] = {part(pool, GUARD_BYTES, bytes),
                               part(pool, pool.bytes - bytes, bytes)};
    struct cairn_client *mapper;
    OK(cairn_connect(rig.server.unix_address, NULL, &mapper));
    open_packed(bytes);
    store(1, bytes, PACKABLE(1));
    uint8_t *stored = find_in_pool();
    size_t stored_bytes = packed_bytes(1);
    /* The header; a value; only escapes; the last footer. */
    const size_t damages[][2] = {{4, 2}, {64, 2}, {64, stored_bytes - 64}, {stored_bytes - 4, 3}};
    for (size_t i = 0; i < COUNT_OF(damages); i++) {
        memset(stored + damages[i][0], 0xff, damages[i][1]);
        store(2, bytes, PACKABLE(2));
        fill(guards, COUNT_OF(guards), 3);
        fill(&buffers[1], 1, 4);
        struct cairn_object objects[] = {object_of(1, &buffers[0], 1),
                                         object_of(2, &buffers[1], 1)};
        OK(cairn_get(rig.cache, NULL, objects, COUNT_OF(objects), NULL));
        EXPECT_STATUS(objects[0].status, CAIRN_CORRUPT);
        OK(objects[1].status);
        EXPECT_PATTERN(&buffers[1], 1, PACKABLE(2));
        EXPECT_PATTERN(guards, COUNT_OF(guards), 3);
        EXPECT_STATUS(exists(1), CAIRN_MISS);
        OK(cairn_purge(rig.cache, NULL, NULL));
        store(1, bytes, PACKABLE(1));
        stored = find_in_pool();
    }
    EXPECT(!*client_text("gpu_packing_fallback"));
    cairn_close(mapper);
}

/* ---- Where the GPU cannot pack ---- */

GPU_TEST(the_cpu_packs_buffers_that_are_partly_on_the_host, EVERY_TRANSPORT)
{
    struct buffer parts[] = {buffer_create(HOST, 1001), pool_create(0, MIB)};
    exchange_with_cpu(parts, COUNT_OF(parts), "do not all lie on one GPU");
}

GPU_TEST(each_gpu_packs_its_own_buffers, MAPPED | RDMA | NEEDS_TWO_GPUS)
{
    struct buffer pools[] = {pool_create(0, MIB), pool_create(1, MIB)};
    exchange_with_cpu(&pools[0], 1, "");
    exchange_with_cpu(&pools[1], 1, "");
    exchange_with_cpu(pools, COUNT_OF(pools), "do not all lie on one GPU");
}

GPU_TEST(the_cpu_replaces_a_kernel_that_packs_wrongly, MAPPED | NEEDS_DOUBLE)
{
    rig.fake->set(DOUBLE_PACK_KERNEL, 0);
    exchange_with_cpu((struct buffer[]){pool_create(0, MIB)}, 1, "self-check");
}

GPU_TEST(the_cpu_packs_if_the_kernel_is_turned_off, MAPPED | NEEDS_DOUBLE)
{
    setenv("CAIRN_GPU_KERNEL_BELOW", "0", 1);
    exchange_with_cpu((struct buffer[]){pool_create(0, MIB)}, 1, "not loaded");
}

GPU_TEST(the_cpu_packs_until_the_gpu_has_memory_to_spare, MAPPED | NEEDS_DOUBLE)
{
    struct buffer pool = pool_create(0, MIB);
    rig.fake->make_fail("cuMemAlloc");
    exchange_with_cpu(&pool, 1, "no memory");
    rig.fake->make_fail(NULL);
    exchange_with_cpu(&pool, 1, "");
}

/* More of them than there are workspaces, so that none may be lost. */
GPU_TEST(failed_launches_fail_their_packed_calls_and_no_later_one, MAPPED | TCP | NEEDS_DOUBLE)
{
    struct buffer pool = pool_create(0, MIB);
    exchange_with_cpu(&pool, 1, "");
    rig.fake->make_fail("cuLaunchKernel");
    for (int i = 0; i < 3; i++) {
        EXPECT_STATUS(put(3, &pool, 1), CAIRN_SYSTEM_ERROR);
        EXPECT_STATUS(get(1, &pool, 1), CAIRN_SYSTEM_ERROR);
    }
    rig.fake->make_fail(NULL);
    EXPECT_STATUS(exists(3), CAIRN_MISS);
    OK(get(1, &pool, 1));
    EXPECT_PATTERN(&pool, 1, PACKABLE(1));
}
