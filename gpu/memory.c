/* Allocates GPU memory, tells it from host memory, and notices when it is freed or mapped anew. */
#include "gpu/driver.h"

#include <stdatomic.h>

/* A driver that never started has no GPU memory, but one that broke down may. */
static CUresult failure_of(CUresult result)
{
    static atomic_bool has_answered;
    if (result == CUDA_SUCCESS && !has_answered)
        has_answered = true;
    bool means_host = !has_answered || result == CUDA_ERROR_NOT_INITIALIZED ||
                      result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_INVALID_VALUE;
    return means_host ? CUDA_SUCCESS : result;
}

/*
 * Virtual memory's range is its whole reservation. A kernel that touched a part where nothing is
 * mapped would end the process's use of CUDA, so only the address's own mapping counts.
 */
static struct gpu_range clip_to_mapping(struct gpu_range range, const void *address)
{
    uint64_t first = pointer_attribute(address, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR);
    uint64_t end = first + pointer_attribute(address, CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
    if (first <= (uintptr_t)address && (uintptr_t)address < end) {
        range.first = MAX(range.first, first);
        range.end = MIN(range.end, end);
    }
    return range;
}

/* An address that the driver does not know, or a driver that is not initialised, means the host.
 * So does a failure, unless the caller looks at it. */
static struct gpu_range ask_driver(const void *address, CUresult *failure)
{
    unsigned type = 0;
    unsigned is_managed = 0;
    int device = NO_GPU;
    CUdeviceptr first = 0;
    size_t bytes = 0;
    unsigned asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&type, &is_managed, &device, &first, &bytes};
    CUresult result =
        driver.cuPointerGetAttributes(COUNT_OF(asked), asked, answers, (uintptr_t)address);
    *failure = failure_of(result);
    if (result != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && !is_managed))
        return (struct gpu_range){.device = NO_GPU};
    struct gpu_range range = {.first = first, .end = first + bytes, .device = MAX(device, 0)};
    return clip_to_mapping(range, address);
}

int gpu_locate(const void *address)
{
    int device = gpu_driver_is_loaded() ? ask_driver(address, &(CUresult){0}).device : NO_GPU;
    return device < GPUS_MAX ? device : NO_GPU;
}

void *gpu_allocate(int device, size_t bytes)
{
    CUdeviceptr address;
    if (context_enter(device) != CUDA_SUCCESS)
        return NULL;
    CUresult result = driver.cuMemAlloc(&address, bytes);
    context_leave();
    return result == CUDA_SUCCESS ? as_pointer(address) : NULL;
}

void gpu_free(int device, void *address)
{
    if (context_enter(device) == CUDA_SUCCESS) {
        driver.cuMemFree((uintptr_t)address);
        context_leave();
    }
}

/* The number of ranges that start at or before the address. */
static size_t count_up_to(const struct gpu_map *map, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = map->ranges.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (map->ranges.items[middle].first <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct gpu_range *find(const struct gpu_map *map, uintptr_t address)
{
    const struct gpu_range *ranges = map->ranges.items;
    size_t before = count_up_to(map, address);
    return before > 0 && address < ranges[before - 1].end ? &ranges[before - 1] : NULL;
}

static bool insert(struct gpu_map *map, struct gpu_range range)
{
    size_t at = count_up_to(map, range.first);
    if (!VECTOR_PUSH(&map->ranges, range))
        return false;
    struct gpu_range *ranges = map->ranges.items;
    memmove(&ranges[at + 1], &ranges[at], (map->ranges.count - 1 - at) * sizeof range);
    ranges[at] = range;
    map->devices |= UINT64_C(1) << range.device;
    return true;
}

enum cairn_status gpu_map_add(struct gpu_map *map, const void *address, size_t bytes,
                              struct error *error)
{
    /* Virtual memory is reported a mapping at a time. */
    for (size_t at = 0; at < bytes;) {
        const uint8_t *next = (const uint8_t *)address + at;
        const struct gpu_range *known = find(map, (uintptr_t)next);
        CUresult failure = CUDA_SUCCESS;
        struct gpu_range range = known ? *known : ask_driver(next, &failure);
        if (failure != CUDA_SUCCESS)
            return driver_check(failure, "find where a buffer lies", error);
        if (range.device == NO_GPU && at == 0)
            return CAIRN_OK;
        if (range.end <= (uintptr_t)next)
            return FAIL(error, CAIRN_INVALID,
                        "the %zu bytes at %p run past the end of their GPU allocation", bytes,
                        address);
        if (range.device >= GPUS_MAX)
            return FAIL(error, CAIRN_LIMIT, "only the first %d GPUs can be used", GPUS_MAX);
        if (!known && !insert(map, range))
            return FAIL_NO_MEMORY(error);
        at = range.end - (uintptr_t)address;
    }
    return CAIRN_OK;
}

int gpu_map_find(const struct gpu_map *map, const void *address)
{
    const struct gpu_range *range = find(map, (uintptr_t)address);
    return range ? range->device : NO_GPU;
}

bool gpu_map_merge(struct gpu_map *map, const struct gpu_map *other)
{
    for (size_t i = 0; i < other->ranges.count; i++) {
        if (!find(map, other->ranges.items[i].first) && !insert(map, other->ranges.items[i]))
            return false;
    }
    return true;
}

bool gpu_backing_note(struct gpu_backing *backing, const void *address, uint64_t bytes)
{
    if (gpu_map_add(&backing->map, address, bytes, &(struct error){0}) != CAIRN_OK)
        return false;
    VECTOR_FOREACH (range, &backing->map.ranges)
        range->buffer_id =
            pointer_attribute(as_pointer(range->first), CU_POINTER_ATTRIBUTE_BUFFER_ID);
    return true;
}

bool gpu_backing_check(const struct gpu_backing *backing, struct gpu_map *checked,
                       const void *address, uint64_t bytes)
{
    const struct gpu_range *noted;
    for (uintptr_t at = (uintptr_t)address;
         at < (uintptr_t)address + bytes && (noted = find(&backing->map, at)); at = noted->end) {
        const struct gpu_range *seen = find(checked, at);
        uint64_t buffer_id =
            seen ? seen->buffer_id
                 : pointer_attribute(as_pointer(at), CU_POINTER_ATTRIBUTE_BUFFER_ID);
        if (buffer_id != noted->buffer_id)
            return false;
        if (!seen)
            insert(checked, *noted);
    }
    return true;
}
