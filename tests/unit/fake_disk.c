/* A test double for the disk. */
#include "tests/unit/fake_disk.h"

#include "storage/disk/drive_allocator.h"
#include "tests/unit/unit.h"

#define SECTOR_BYTES 512

static struct fake_disk *fake_of(struct disk *disk)
{
    return CONTAINER_OF(disk, struct fake_disk, disk);
}

static enum cairn_status outcome(const struct fake_disk *fake, unsigned faults, struct error *error)
{
    return fake->faults & faults ? FAIL(error, CAIRN_DISK_ERROR, "injected fault") : CAIRN_OK;
}

/* Sets `at` to where the key is, or belongs. */
static bool find_row(const struct rows *rows, struct slice key, size_t *at)
{
    for (*at = 0; *at < rows->count; ++*at) {
        const struct writer *other = &rows->all[*at].key;
        int order = memcmp(other->data, key.data, MIN(other->bytes, key.bytes));
        if (order > 0 || (order == 0 && other->bytes >= key.bytes))
            return order == 0 && other->bytes == key.bytes;
    }
    return false;
}

static void free_row(struct row *row)
{
    writer_free(&row->key);
    writer_free(&row->value);
}

static void drop_staged(struct fake_disk *fake)
{
    while (fake->staged.count > 0)
        free_row(&fake->staged.all[--fake->staged.count]);
}

static enum cairn_status scan(struct disk *disk, record_fn *visit, void *context,
                              struct error *error)
{
    const struct rows *rows = &fake_of(disk)->tables[TABLE_RECORDS];
    enum cairn_status status = outcome(fake_of(disk), FAULT_READ, error);
    for (const struct row *row = rows->all; status == CAIRN_OK && row < rows->all + rows->count;
         row++)
        status = visit(context, writer_slice(&row->key), writer_slice(&row->value), error);
    return status;
}

static void stage(struct disk *disk, enum table table, struct slice key, const struct spans *value)
{
    struct rows *staged = &fake_of(disk)->staged;
    REQUIRE(staged->count < FAKE_ROWS_MAX);
    struct row *row = &staged->all[staged->count++];
    *row = (struct row){.table = table, .is_removal = !value};
    write_raw(&row->key, key.data, key.bytes);
    for (size_t i = 0; value && i < value->count; i++)
        write_raw(&row->value, value->all[i].iov_base, value->all[i].iov_len);
}

static void stage_prefix_removal(struct disk *disk, enum table table, struct slice prefix)
{
    struct rows *staged = &fake_of(disk)->staged;
    stage(disk, table, prefix, NULL);
    staged->all[staged->count - 1].is_prefix = true;
}

/* Its tables are never damaged, so it needs no second record. */
static void stage_deletion(struct disk *disk, struct slice key, uint64_t sequence)
{
    (void)sequence;
    fake_of(disk)->compactions += key.bytes == 0;
}

static void remove_row(struct rows *rows, size_t at)
{
    free_row(&rows->all[at]);
    memmove(&rows->all[at], &rows->all[at + 1], (--rows->count - at) * sizeof *rows->all);
}

static void apply(struct rows *rows, struct row *change)
{
    size_t at;
    if (find_row(rows, writer_slice(&change->key), &at))
        remove_row(rows, at);
    while (change->is_prefix && at < rows->count && rows->all[at].key.bytes >= change->key.bytes &&
           memcmp(rows->all[at].key.data, change->key.data, change->key.bytes) == 0)
        remove_row(rows, at);
    if (change->is_removal)
        return;
    REQUIRE(rows->count < FAKE_ROWS_MAX);
    memmove(&rows->all[at + 1], &rows->all[at], (rows->count++ - at) * sizeof *change);
    rows->all[at] = *change;
    *change = (struct row){0};
}

static enum cairn_status commit(struct disk *disk, struct error *error)
{
    struct fake_disk *fake = fake_of(disk);
    REQUIRE(!fake->needs_repair);
    for (size_t i = 0; !(fake->faults & FAULT_COMMIT) && i < fake->staged.count; i++)
        apply(&fake->tables[fake->staged.all[i].table], &fake->staged.all[i]);
    drop_staged(fake);
    enum cairn_status status = outcome(fake, FAULT_COMMIT | FAULT_COMMIT_APPLIED, error);
    fake->needs_repair = status != CAIRN_OK;
    return status;
}

static enum cairn_status repair(struct disk *disk, struct error *error)
{
    struct fake_disk *fake = fake_of(disk);
    drop_staged(fake);
    enum cairn_status status = outcome(fake, FAULT_REPAIR, error);
    fake->needs_repair &= status != CAIRN_OK;
    return status;
}

static enum cairn_status read_payload(struct disk *disk, struct slice key, const struct spans *into,
                                      struct error *error)
{
    const struct rows *rows = &fake_of(disk)->tables[TABLE_PAYLOADS];
    size_t at;
    if (!find_row(rows, key, &at) || rows->all[at].value.bytes != into->bytes)
        return FAIL(error, CAIRN_CORRUPT, "no such payload");
    struct reader in = reader_of(writer_slice(&rows->all[at].value));
    for (size_t i = 0; i < into->count; i++)
        read_into(&in, into->all[i].iov_base, into->all[i].iov_len);
    return outcome(fake_of(disk), FAULT_READ, error);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `page` */
#define FOR_EACH_PAGE(page, fake, drive)                                                           \
    for (uint64_t page = (uint64_t)(drive)*FAKE_DRIVE_PAGES;                                       \
         page < (uint64_t)(drive)*FAKE_DRIVE_PAGES + (fake)->end_pages[drive]; page++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void lose_unsynced(struct fake_disk *fake, unsigned drive)
{
    FOR_EACH_PAGE (page, fake, drive) {
        memcpy(fake->pages[page], fake->durable_pages[page], PAGE_BYTES);
        fake->unsynced[page] = false;
    }
}

/* Makes a broken drive unavailable, unless it is the last. */
static enum cairn_status use_drive(struct fake_disk *fake, unsigned drive, struct error *error)
{
    uint32_t available = disk_available_drives(&fake->disk);
    if (available & ~fake->broken_drives & drive_bit(drive))
        return CAIRN_OK;
    if (available == drive_bit(drive))
        return FAIL(error, CAIRN_DISK_ERROR, "the last drive is broken");
    if (available & drive_bit(drive)) {
        fake->disk.unavailable_drives |= drive_bit(drive);
        fake->has_lost_writes = true;
        lose_unsynced(fake, drive);
    }
    return FAIL(error, CAIRN_AGAIN, "its drive is unavailable");
}

static void revive(struct disk *disk, unsigned drive)
{
    disk->unavailable_drives &= ~drive_bit(drive) | fake_of(disk)->broken_drives;
}

void fake_disk_mend_drives(struct fake_disk *fake)
{
    VECTOR_FOREACH (io, &fake->stuck_reads)
        memset(io->data, 0xee, io->bytes);
    VECTOR_FREE(&fake->stuck_reads);
    fake->disk.stuck_drives = fake->broken_drives = 0;
}

static unsigned drive_at(uint64_t offset)
{
    return (unsigned)(offset / REGION_BYTES_MAX);
}

static uint64_t page_at(uint64_t offset)
{
    return (uint64_t)drive_at(offset) * FAKE_DRIVE_PAGES + offset % REGION_BYTES_MAX / PAGE_BYTES;
}

static uint64_t end_in_drive(uint64_t offset, uint64_t bytes)
{
    return (offset % REGION_BYTES_MAX + bytes) / PAGE_BYTES;
}

static int64_t spare_bytes(const struct fake_disk *fake)
{
    return (int64_t)((fake->room_pages - fake->used_pages - fake->withheld_pages) * PAGE_BYTES);
}

static enum cairn_status write_extent(struct fake_disk *fake, const struct extent_io *io,
                                      struct error *error)
{
    if (fake->room_pages > 0 && spare_bytes(fake) < (int64_t)io->bytes)
        return FAIL(error, CAIRN_FULL, "no room");
    uint64_t *end_page = &fake->end_pages[drive_at(io->offset)];
    *end_page = MAX(*end_page, end_in_drive(io->offset, io->bytes));
    REQUIRE(*end_page <= FAKE_DRIVE_PAGES);
    for (uint64_t done = 0, page = page_at(io->offset); done < io->bytes;
         done += PAGE_BYTES, page++) {
        REQUIRE(!fake->used[page]); /* a record may still point to it */
        memcpy(fake->pages[page], io->data + done, PAGE_BYTES);
        fake->used[page] = true;
        fake->unsynced[page] = !(fake->faults & FAULT_WRITE);
        fake->used_pages++;
    }
    return outcome(fake, FAULT_WRITE, error);
}

static enum cairn_status read_extent(struct fake_disk *fake, const struct extent_io *io,
                                     struct error *error)
{
    if (end_in_drive(io->offset, io->bytes) > fake->end_pages[drive_at(io->offset)])
        return FAIL(error, CAIRN_CORRUPT, "beyond the file's end");
    memcpy(io->data, fake->pages[page_at(io->offset)], io->bytes);
    return outcome(fake, FAULT_READ, error);
}

static enum cairn_status move_extents(struct disk *disk, struct extent_run *run,
                                      struct error *error)
{
    struct fake_disk *fake = fake_of(disk);
    enum cairn_status status = CAIRN_OK;
    for (const struct extent_io *io = run->ios; status == CAIRN_OK && io < run->ios + run->count;
         io++) {
        unsigned drive = drive_at(io->offset);
        REQUIRE((io->offset | io->bytes | (uintptr_t)io->data) % PAGE_BYTES == 0 &&
                disk->drives & drive_bit(drive));
        status = use_drive(fake, drive, error);
        if (status == CAIRN_AGAIN && !run->write && fake->hangs &&
            fake->broken_drives & drive_bit(drive)) {
            REQUIRE(VECTOR_PUSH(&fake->stuck_reads, *io));
            disk->stuck_drives |= drive_bit(drive);
        }
        if (status == CAIRN_OK)
            status = (run->write ? write_extent : read_extent)(fake, io, error);
        if (status == CAIRN_OK)
            run->advance(run, io->bytes);
    }
    return status;
}

static enum cairn_status check(struct disk *disk, struct error *error)
{
    FOR_EACH_DRIVE (drive, disk->drives) {
        if (use_drive(fake_of(disk), drive, error) == CAIRN_DISK_ERROR)
            return CAIRN_DISK_ERROR;
    }
    return CAIRN_OK;
}

static enum cairn_status sync_extents(struct disk *disk, struct error *error)
{
    struct fake_disk *fake = fake_of(disk);
    if (check(disk, error) != CAIRN_OK)
        return CAIRN_DISK_ERROR;
    FOR_EACH_DRIVE (drive, disk->drives) {
        FOR_EACH_PAGE (page, fake, drive) {
            if (fake->unsynced[page] && !(fake->faults & FAULT_SYNC))
                memcpy(fake->durable_pages[page], fake->pages[page], PAGE_BYTES);
            fake->unsynced[page] = false;
        }
    }
    if (!fake->has_lost_writes || fake->faults & FAULT_SYNC)
        return outcome(fake, FAULT_SYNC, error);
    fake->has_lost_writes = false;
    return FAIL(error, CAIRN_AGAIN, "a drive has become unavailable");
}

static void discard_extent(struct disk *disk, uint64_t offset, uint64_t bytes)
{
    struct fake_disk *fake = fake_of(disk);
    unsigned drive = drive_at(offset);
    uint64_t end_page = (uint64_t)drive * FAKE_DRIVE_PAGES +
                        MIN(fake->end_pages[drive], end_in_drive(offset, bytes));
    for (uint64_t page = page_at(offset); page < end_page; page++) {
        memset(fake->pages[page], 0, PAGE_BYTES);
        memset(fake->durable_pages[page], 0, PAGE_BYTES);
        fake->used_pages -= fake->used[page];
        fake->withheld_pages += fake->used[page] && fake->withholds_holes;
        fake->used[page] = false;
    }
}

static void measure(struct disk *disk, struct disk_room *room)
{
    const struct fake_disk *fake = fake_of(disk);
    FOR_EACH_DRIVE (drive, fake->room_pages > 0 ? disk_available_drives(disk) : 0) {
        room->drives[drive] = (struct drive_room){.file_system = disk_available_drives(disk),
                                                  .spare_bytes = spare_bytes(fake),
                                                  .frees_at_once = !fake->withholds_holes};
        FOR_EACH_PAGE (page, fake, drive)
            room->drives[drive].file_bytes += fake->used[page] * PAGE_BYTES;
    }
    room->table_bytes = fake->table_bytes;
}

static size_t read_receipts(struct disk *disk, void *into, size_t bytes)
{
    const struct fake_disk *fake = CONTAINER_OF(disk, struct fake_disk, disk);
    memcpy(into, fake->receipts, MIN(bytes, fake->receipts_bytes));
    return MIN(bytes, fake->receipts_bytes);
}

static void write_receipts(struct disk *disk, uint64_t offset, struct slice bytes)
{
    struct fake_disk *fake = CONTAINER_OF(disk, struct fake_disk, disk);
    REQUIRE(offset + bytes.bytes <= sizeof fake->receipts);
    memcpy(fake->receipts + offset, bytes.data, bytes.bytes);
    fake->receipts_bytes = MAX(fake->receipts_bytes, offset + bytes.bytes);
}

static void read_debt(struct disk *disk, void *into, size_t bytes)
{
    memcpy(into, CONTAINER_OF(disk, struct fake_disk, disk)->debt, bytes);
}

static void write_debt(struct disk *disk, struct slice bytes)
{
    memcpy(CONTAINER_OF(disk, struct fake_disk, disk)->debt, bytes.data, bytes.bytes);
}

void fake_disk_init(struct fake_disk *fake)
{
    fake->disk = (struct disk){.scan = scan,
                               .stage = stage,
                               .stage_deletion = stage_deletion,
                               .stage_prefix_removal = stage_prefix_removal,
                               .commit = commit,
                               .repair = repair,
                               .read_payload = read_payload,
                               .move_extents = move_extents,
                               .sync_extents = sync_extents,
                               .discard_extent = discard_extent,
                               .check = check,
                               .measure = measure,
                               .revive = revive,
                               .read_receipts = read_receipts,
                               .write_receipts = write_receipts,
                               .read_debt = read_debt,
                               .write_debt = write_debt};
    fake_disk_add_drives(fake, 1);
}

void fake_disk_add_drives(struct fake_disk *fake, unsigned total)
{
    fake->disk.drives = drive_bit(total) - 1;
    FOR_EACH_DRIVE (drive, fake->disk.drives)
        fake->disk.drive_pages[drive] = DRIVE_PAGES;
}

void fake_disk_tear(struct fake_disk *fake)
{
    for (uint64_t page = 0; page < COUNT_OF(fake->unsynced); page++) {
        for (size_t at = 0; fake->unsynced[page] && at < PAGE_BYTES; at += SECTOR_BYTES) {
            if (one_in(2))
                memcpy(fake->durable_pages[page] + at, fake->pages[page] + at, SECTOR_BYTES);
        }
    }
}

void fake_disk_cut_power(struct fake_disk *fake)
{
    drop_staged(fake);
    FOR_EACH_DRIVE (drive, fake->disk.drives)
        lose_unsynced(fake, drive);
    fake->disk.unavailable_drives = fake->broken_drives;
    fake->has_lost_writes = false;
    fake->faults = 0;
    fake->needs_repair = false;
}
