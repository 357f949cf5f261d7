/* The array is mapped, since malloc() would keep tens of MiB after its end. */
#include "base/u64_array.h"

#include "base/macros.h"

#include <sys/mman.h>

#define CAPACITY_MIN 4096
#define DIGIT_BITS 8 /* a pass writes to one page for each digit, and more would thrash the TLB */
#define DIGITS (1U << DIGIT_BITS)

uint64_t *u64_array_extend(struct u64_array *array, size_t count)
{
    if (!array->all || array->count + count > array->capacity) {
        size_t capacity = MAX(CAPACITY_MIN, 2 * (array->count + count));
        size_t bytes = capacity * sizeof(uint64_t);
        void *all =
            array->all
                ? mremap(array->all, array->capacity * sizeof(uint64_t), bytes, MREMAP_MAYMOVE)
                : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        array->failed |= all == MAP_FAILED;
        if (all == MAP_FAILED)
            return NULL;
        madvise(all, bytes, MADV_HUGEPAGE);
        array->all = all;
        array->capacity = capacity;
    }
    array->count += count;
    return array->all + array->count - count;
}

void u64_array_add(struct u64_array *array, uint64_t value)
{
    uint64_t *slot = u64_array_extend(array, 1);
    if (slot)
        *slot = value;
}

static void sort_by_digit(const struct u64_array *from, struct u64_array *into, unsigned shift)
{
    size_t starts[DIGITS + 1] = {0};
    for (size_t i = 0; i < from->count; i++)
        starts[(from->all[i] >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < from->count; i++)
        into->all[starts[(from->all[i] >> shift) % DIGITS]++] = from->all[i];
}

bool u64_array_sort(struct u64_array *array, unsigned low_bit)
{
    struct u64_array other = {0};
    if (array->failed || !u64_array_extend(&other, array->count))
        return false;
    uint64_t varying = 0;
    for (size_t i = 0; i < array->count; i++)
        varying |= array->all[i] ^ array->all[0];
    for (unsigned shift = low_bit; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS == 0)
            continue;
        sort_by_digit(array, &other, shift);
        struct u64_array sorted = other;
        other = *array;
        *array = sorted;
    }
    u64_array_free(&other);
    return true;
}

void u64_array_free(struct u64_array *array)
{
    if (array->all)
        munmap(array->all, array->capacity * sizeof(uint64_t));
    *array = (struct u64_array){0};
}
