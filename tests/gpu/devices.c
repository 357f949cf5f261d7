#include "tests/gpu/devices.h"

#include <sys/mman.h>

#define DEVICES_MAX 64

static CUcontext contexts[DEVICES_MAX];
static CUstream streams[DEVICES_MAX];

void device_enter(int device)
{
    if (!contexts[device]) {
        CUdevice handle;
        CU(cuDeviceGet(&handle, device));
        CU(cuDevicePrimaryCtxRetain(&contexts[device], handle));
    }
    CU(cuCtxPushCurrent(contexts[device]));
}

void device_leave(void)
{
    CUcontext left;
    CU(cuCtxPopCurrent(&left));
}

void device_drain(int device)
{
    device_enter(device);
    CU(cuCtxSynchronize());
    device_leave();
}

CUstream stream_create(int device)
{
    CUstream stream;
    device_enter(device);
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    device_leave();
    return stream;
}

struct buffer buffer_create(int device, size_t bytes)
{
    if (device == HOST) {
        void *address =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        EXPECT(address != MAP_FAILED);
        return (struct buffer){address, bytes, HOST};
    }
    CUdeviceptr address;
    device_enter(device);
    CU(cuMemAlloc(&address, bytes));
    device_leave();
    return (struct buffer){as_pointer(address), bytes, device};
}

struct buffer buffer_create_managed(int device, size_t bytes)
{
    CUdeviceptr address;
    device_enter(device);
    CU(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    device_leave();
    return (struct buffer){as_pointer(address), bytes, device};
}

static void map_chunk(struct buffer buffer, size_t chunk, bool is_rdma_capable)
{
    CUdevice device;
    int may_be_capable;
    CU(cuDeviceGet(&device, buffer.device));
    CU(cuDeviceGetAttribute(&may_be_capable,
                            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device));
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, buffer.device};
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = location,
        .allocFlags.gpuDirectRDMACapable = is_rdma_capable && may_be_capable,
    };
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address = as_device(buffer.address + chunk * CHUNK_BYTES);
    CUmemGenericAllocationHandle handle;
    CU(cuMemCreate(&handle, CHUNK_BYTES, &properties, 0));
    CU(cuMemMap(address, CHUNK_BYTES, 0, handle, 0));
    CU(cuMemSetAccess(address, CHUNK_BYTES, &access, 1));
    CU(cuMemRelease(handle));
}

static struct buffer reserve_and_map(int device, size_t reserved_bytes, size_t chunks,
                                     bool is_rdma_capable)
{
    CUdeviceptr address;
    device_enter(device);
    CU(cuMemAddressReserve(&address, reserved_bytes, 0, 0, 0));
    struct buffer buffer = {as_pointer(address), chunks * CHUNK_BYTES, device};
    for (size_t i = 0; i < chunks; i++)
        map_chunk(buffer, i, is_rdma_capable);
    device_leave();
    return buffer;
}

struct buffer buffer_create_virtual(int device, size_t chunks, bool is_rdma_capable)
{
    return reserve_and_map(device, chunks * CHUNK_BYTES, chunks, is_rdma_capable);
}

struct buffer buffer_create_expandable(int device, size_t chunks)
{
    size_t total_bytes;
    device_enter(device);
    CU(cuMemGetInfo(&(size_t){0}, &total_bytes));
    device_leave();
    return reserve_and_map(device, round_up(total_bytes / 8 * 9, CHUNK_BYTES), chunks, true);
}

void buffer_remap(struct buffer buffer, size_t chunk)
{
    device_enter(buffer.device);
    CU(cuMemUnmap(as_device(buffer.address + chunk * CHUNK_BYTES), CHUNK_BYTES));
    map_chunk(buffer, chunk, true);
    device_leave();
}

void buffer_free(struct buffer buffer)
{
    device_enter(buffer.device);
    CU(cuMemFree(as_device(buffer.address)));
    device_leave();
}

/* ---- Patterns ---- */

static size_t total_bytes(const struct buffer *buffers, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += buffers[i].bytes;
    return bytes;
}

static uint8_t *page_locked_create(size_t bytes)
{
    void *address;
    device_enter(0);
    CU(cuMemHostAlloc(&address, round_up(bytes + 1, sizeof(uint64_t)), CU_MEMHOSTALLOC_PORTABLE));
    device_leave();
    return address;
}

/* Kept, since freeing page-locked memory waits for all the device's work and so would hide a late
 * copy.
 */
static uint8_t *bounce(size_t bytes)
{
    static uint8_t *address;
    static size_t capacity;
    if (bytes >= capacity) {
        capacity = MAX(2 * capacity, bytes + 1);
        address = page_locked_create(capacity);
    }
    return address;
}

static uint64_t pattern_word(uint64_t seed, uint64_t index)
{
    uint64_t word = ((seed << 40) + index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    word ^= word >> 29;
    if (seed != PACKABLE(seed))
        return word;
    uint64_t exponents = UINT64_C(0x7c007c007c007c00);
    if ((word & UINT64_C(0x7c00040000000000)) == 0)
        exponents <<= 16; /* the first value stays any 16 bits */
    return (word & ~exponents) | (exponents & UINT64_C(0x3c003c003c003c00));
}

static uint8_t *write_pattern(uint8_t *locked, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i * sizeof(uint64_t) < bytes; i++)
        ((uint64_t *)(void *)locked)[i] = pattern_word(seed, i);
    return locked;
}

static void exchange(const struct buffer *buffers, size_t count, uint8_t *locked, bool to_buffers)
{
    for (size_t i = 0; i < count; locked += buffers[i++].bytes) {
        struct buffer buffer = buffers[i];
        uint8_t *to = to_buffers ? buffer.address : locked;
        uint8_t *from = to_buffers ? locked : buffer.address;
        if (buffer.device == HOST || buffer.bytes == 0) {
            memcpy(to, from, buffer.bytes);
            continue;
        }
        if (!streams[buffer.device])
            streams[buffer.device] = stream_create(buffer.device);
        device_enter(buffer.device);
        CU(cuMemcpyAsync(as_device(to), as_device(from), buffer.bytes, streams[buffer.device]));
        device_leave();
    }
    for (int device = 0; device < DEVICES_MAX; device++) {
        if (streams[device]) {
            device_enter(device);
            CU(cuStreamSynchronize(streams[device]));
            device_leave();
        }
    }
}

void fill(const struct buffer *buffers, size_t count, uint64_t seed)
{
    size_t bytes = total_bytes(buffers, count);
    exchange(buffers, count, write_pattern(bounce(bytes), bytes, seed), true);
}

void expect_pattern(const struct buffer *buffers, size_t count, uint64_t seed, const char *file,
                    int line)
{
    size_t bytes = total_bytes(buffers, count);
    uint8_t *actual = bounce(bytes);
    exchange(buffers, count, actual, false);
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = pattern_word(seed, at / sizeof word);
        if (bytes - at >= sizeof word ? *(uint64_t *)(void *)(actual + at) != word
                                      : memcmp(actual + at, &word, bytes - at) != 0)
            give_up(file, line, "pattern %ju is wrong near byte %zu of %zu", (uintmax_t)seed, at,
                    bytes);
    }
}

static void await_go(void *argument)
{
    const struct producer *producer = argument;
    while (!producer->may_go)
        sleep_ms(1);
}

void producer_start(struct producer *producer, CUstream stream, struct buffer buffer, uint64_t seed)
{
    uint8_t *source = write_pattern(page_locked_create(buffer.bytes), buffer.bytes, seed);
    producer->may_go = false;
    device_enter(buffer.device);
    CU(cuLaunchHostFunc(stream, await_go, producer));
    CU(cuMemcpyAsync(as_device(buffer.address), as_device(source), buffer.bytes, stream));
    device_leave();
}
