/* The free pages of the drives. */
#include "storage/disk/drive_allocator.h"

bool drive_allocator_open(struct drive_allocator *allocator, uint32_t drives)
{
    allocator->all_drives = drives;
    FOR_EACH_DRIVE (i, drives) {
        allocator->drives[i] = allocator_create();
        allocator->recycled[i] = allocator_create();
        if (!allocator->drives[i] || !allocator->recycled[i])
            return false;
        allocator->drive_count++;
    }
    return true;
}

void drive_allocator_close(struct drive_allocator *allocator)
{
    for (unsigned i = 0; i < DRIVES_MAX; i++) {
        allocator_destroy(allocator->drives[i]);
        allocator_destroy(allocator->recycled[i]);
    }
}

static unsigned choose_drive(const struct drive_allocator *allocator, uint32_t drives,
                             uint64_t capacity_bytes)
{
    uint32_t below_share = 0;
    FOR_EACH_DRIVE (i, drives) {
        uint64_t used_bytes = drive_allocator_taken_bytes(allocator, i) -
                              allocator_free_bytes(allocator->recycled[i]);
        below_share |= used_bytes <= capacity_bytes / allocator->drive_count ? drive_bit(i) : 0;
    }
    drives = below_share ? below_share : drives;
    unsigned best = (unsigned)__builtin_ctz(drives);
    FOR_EACH_DRIVE (i, drives)
        best = allocator->given_bytes[i] < allocator->given_bytes[best] ? i : best;
    return best;
}

bool drive_allocator_take(struct drive_allocator *allocator, uint32_t drives, uint64_t bytes,
                          uint64_t capacity_bytes, struct extent_list *list)
{
    uint64_t *given = allocator->given_bytes;
    unsigned best = choose_drive(allocator, drives, capacity_bytes);
    /* A drive that is passed over must not get all writes later, to catch up. */
    for (unsigned i = 0; i < DRIVES_MAX; i++)
        given[i] = MAX(given[i], given[best]);
    given[best] += bytes;
    bytes = round_up(bytes, PAGE_BYTES);
    struct allocator *recycled = allocator->recycled[best];
    uint64_t before = allocator_free_bytes(recycled);
    uint64_t reused = MIN(bytes, before);
    bool has_reused = allocator_take(recycled, reused, list);
    allocator->recycled_bytes -= before - allocator_free_bytes(recycled);
    return has_reused && allocator_take(allocator->drives[best], bytes - reused, list);
}

void drive_allocator_return(struct drive_allocator *allocator, struct extent extent)
{
    bool is_recycled = drive_allocator_recycles(allocator, extent);
    struct allocator *pages =
        (is_recycled ? allocator->recycled : allocator->drives)[extent_drive(extent)];
    uint64_t before = allocator_free_bytes(pages);
    allocator_give(pages, extent.first_page, extent.pages);
    if (is_recycled)
        allocator->recycled_bytes += allocator_free_bytes(pages) - before;
}

struct extent drive_allocator_take_recycled(struct drive_allocator *allocator)
{
    struct allocator **recycled = allocator->recycled;
    while (!*recycled || allocator_free_bytes(*recycled) == 0)
        recycled++;
    uint64_t before = allocator_free_bytes(*recycled);
    struct extent extent = allocator_take_run(*recycled);
    allocator->recycled_bytes -= before - allocator_free_bytes(*recycled);
    return extent;
}
