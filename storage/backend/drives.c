/* Opens and watches the drives, and moves extents with io_uring or with plain calls. */
#include "storage/backend/drives.h"

#include "storage/backend/uring.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define GROWTH_BYTES_MAX (256 * MIB)

static void close_uring(void *uring)
{
    uring_close(uring);
}

/* NULL if this thread cannot have one. */
static struct uring *own_uring(struct drives *drives)
{
    struct uring *uring = pthread_getspecific(drives->own_uring);
    if (uring || !(uring = uring_open()) || pthread_setspecific(drives->own_uring, uring) == 0)
        return uring;
    uring_close(uring);
    return NULL;
}

/* ---- Unavailable drives ---- */

static void leave(struct drives *drives, uint32_t set)
{
    FOR_EACH_DRIVE (i, set)
        drives->states[i].users--;
}

/* Keeps the drives' files open until leave(). False if one is not available. */
static bool enter(struct drives *drives, uint32_t set)
{
    FOR_EACH_DRIVE (i, set)
        drives->states[i].users++;
    if (!(set & ~disk_available_drives(drives->disk)))
        return true;
    leave(drives, set);
    return false;
}

static void report(const struct drives *drives, unsigned drive, struct error news)
{
    const struct drive_name *name = &drives->disk->drive_names[drive];
    const char *path = name->path;
    error_prefix(&news, "drive %u (%s, id %016" PRIx64 ")", drive, path ? path : "no --extent-dir",
                 name->id);
    if (drives->options.warn)
        drives->options.warn(news.text);
}

/* Gives CAIRN_AGAIN, or for the last drive CAIRN_DISK_ERROR: then the whole tier fails. */
static enum cairn_status take_down(struct drives *drives, unsigned drive, const struct error *cause)
{
    pthread_mutex_lock(&drives->mutex);
    uint32_t available = disk_available_drives(drives->disk);
    bool is_last = available == drive_bit(drive);
    bool is_news = !is_last && available & drive_bit(drive);
    if (is_news) {
        drives->has_lost_writes = true;
        drives->disk->unavailable_drives |= drive_bit(drive);
    }
    pthread_mutex_unlock(&drives->mutex);
    if (is_news) {
        struct error news;
        error_set(&news, "unavailable, so its objects miss until it is back: %s", cause->text);
        report(drives, drive, news);
    }
    return is_last ? CAIRN_DISK_ERROR : CAIRN_AGAIN;
}

static enum cairn_status open_files(struct drives *drives, unsigned drive, struct error *error)
{
    const struct disk_options *options = &drives->options;
    const struct drive_directory *directory = &drives->directories[drive];
    uint64_t growth_bytes = round_up(MIN(GROWTH_BYTES_MAX, options->limit_bytes / 256), PAGE_BYTES);
    drives->watches[drive].path = directory->path;
    drives->watches[drive].fd = directory->fd;
    return extent_file_open(&drives->files[drive], directory->fd, directory->path,
                            drive == 0 ? EXTENT_FILE : DRIVE_EXTENT_FILE,
                            options->is_read_only ? 0 : growth_bytes, error);
}

/* So that the operator can unmount the drive. */
static void close_files(struct drives *drives, unsigned drive)
{
    struct drive_state *state = &drives->states[drive];
    state->least_bytes = MAX(state->least_bytes, drives->files[drive].least_bytes);
    extent_file_close(&drives->files[drive]);
    drive_ids_close_one(&drives->directories[drive]);
}

/* Makes the drive available, once no hole is owed. */
static void punch_owed_holes(struct drives *drives, unsigned drive)
{
    struct drive_state *state = &drives->states[drive];
    for (bool is_done = false; !is_done;) {
        pthread_mutex_lock(&drives->mutex);
        hole_vector holes = state->owed_holes;
        state->owed_holes = (hole_vector){0};
        if ((is_done = holes.count == 0))
            drives->disk->unavailable_drives &= ~drive_bit(drive);
        pthread_mutex_unlock(&drives->mutex);
        VECTOR_FOREACH (hole, &holes)
            extent_file_discard(&drives->files[drive], hole->offset, hole->bytes);
        VECTOR_FREE(&holes);
    }
}

/* Among several empty mount points, the start could only guess which was whose. */
static void correct_path(struct drives *drives, unsigned drive)
{
    struct drive_name *names = drives->disk->drive_names;
    const char *path = drives->directories[drive].path;
    FOR_EACH_DRIVE (other, drives->disk->unavailable_drives) {
        if (names[other].path == path)
            names[other].path = names[drive].path;
    }
    names[drive].path = path;
}

void drives_revive(struct drives *drives, unsigned drive)
{
    struct drive_state *state = &drives->states[drive];
    struct extent_file *file = &drives->files[drive];
    struct error error;
    if (state->users > 0 || drives->options.is_read_only)
        return;
    /* RocksDB shares the first drive's directory, so that stays open. */
    if (drive > 0)
        close_files(drives, drive);
    if ((drive > 0 && (!drive_ids_find(drives->directories, drive, &drives->options) ||
                       open_files(drives, drive, &error) != CAIRN_OK)) ||
        !extent_file_works(file)) {
        if (drive > 0)
            close_files(drives, drive);
        return;
    }
    /* If the file was cut meanwhile, the next check finds that. */
    file->least_bytes = MAX(file->least_bytes, state->least_bytes);
    state->least_bytes = 0;
    correct_path(drives, drive);
    punch_owed_holes(drives, drive);
    report(drives, drive, (struct error){"available again"});
}

/* ---- Opening and closing ---- */

static enum cairn_status open_drive(struct drives *drives, unsigned drive, struct error *error)
{
    struct disk *disk = drives->disk;
    const struct drive_directory *directory = &drives->directories[drive];
    disk->drive_names[drive].id = directory->id;
    disk->drive_names[drive].path = directory->path;
    enum cairn_status status =
        directory->is_open
            ? open_files(drives, drive, error)
            : FAIL(error, CAIRN_DISK_ERROR,
                   "mount it, or give it up with --forget-drive %016" PRIx64, directory->id);
    disk->drive_pages[drive] =
        status == CAIRN_OK ? drives->files[drive].bytes / PAGE_BYTES : DRIVE_PAGES;
    if (status != CAIRN_DISK_ERROR || drive == 0)
        return status;
    close_files(drives, drive);
    take_down(drives, drive, error);
    drives->has_lost_writes = false;
    return CAIRN_OK;
}

enum cairn_status drives_open(struct drives *drives, struct disk *disk,
                              const struct disk_options *options, int directory,
                              uint64_t reserve_bytes, struct disk_traits *traits,
                              struct error *error)
{
    drives->disk = disk;
    drives->options = *options;
    drives->reserve_bytes = reserve_bytes;
    pthread_mutex_init(&drives->mutex, NULL);
    struct uring *trial = options->avoid_io_uring ? NULL : uring_open();
    drives->has_io_uring = trial && pthread_key_create(&drives->own_uring, close_uring) == 0;
    uring_close(trial);
    *traits = (struct disk_traits){.has_io_uring = drives->has_io_uring};
    enum cairn_status status = drive_ids_open(drives->directories, directory, options, error);
    for (unsigned i = 0; status == CAIRN_OK && i < DRIVES_MAX; i++) {
        if (drives->directories[i].id == 0)
            continue;
        disk->drives |= drive_bit(i);
        pthread_mutex_init(&drives->states[i].syncing, NULL);
        status = open_drive(drives, i, error);
        traits->drive_count++;
        if (drives->files[i].path && !drives->files[i].is_direct)
            traits->buffered_path = drives->directories[i].path;
    }
    return status == CAIRN_OK && !options->is_read_only ? drives_check(drives, error) : status;
}

void drives_close(struct drives *drives)
{
    if (drives->has_io_uring) {
        uring_close(pthread_getspecific(drives->own_uring));
        pthread_key_delete(drives->own_uring);
    }
    for (unsigned i = 0; i < DRIVES_MAX; i++) {
        extent_file_close(&drives->files[i]);
        directory_watch_clear(&drives->watches[i]);
        VECTOR_FREE(&drives->states[i].owed_holes);
        if (i > 0)
            drive_ids_close_one(&drives->directories[i]);
    }
}

/* ---- Checks ---- */

/* A directory that was removed is rebuilt. One that is elsewhere may come back. */
static enum cairn_status check_mounted(struct drives *drives, unsigned drive, struct error *error)
{
    if (drive == 0 || !directory_watch_is_away(&drives->watches[drive]))
        return CAIRN_OK;
    error_set(error, "%s was unmounted or moved, or cannot be read", drives->watches[drive].path);
    return take_down(drives, drive, error);
}

typedef enum cairn_status drive_fn(struct drives *drives, unsigned drive, void *context,
                                   struct error *error);

/* Calls `act` for each available drive. It goes on after one that has become unavailable. */
static enum cairn_status for_each_available(struct drives *drives, drive_fn *act, void *context,
                                            struct error *error)
{
    FOR_EACH_DRIVE (i, drives->disk->drives) {
        if (!enter(drives, drive_bit(i)))
            continue;
        enum cairn_status status = act(drives, i, context, error);
        leave(drives, drive_bit(i));
        if (status != CAIRN_OK && status != CAIRN_AGAIN)
            return status;
    }
    return CAIRN_OK;
}

static enum cairn_status check_drive(struct drives *drives, unsigned drive, void *context,
                                     struct error *error)
{
    (void)context;
    enum cairn_status status = check_mounted(drives, drive, error);
    if (status == CAIRN_OK)
        status = directory_watch_check(&drives->watches[drive], error);
    if (status == CAIRN_OK && !extent_file_is_in_place(&drives->files[drive]))
        return FAIL(error, CAIRN_DISK_ERROR, "%s was removed, replaced or cut",
                    drives->files[drive].path);
    return status;
}

enum cairn_status drives_check(struct drives *drives, struct error *error)
{
    return for_each_available(drives, check_drive, NULL, error);
}

static enum cairn_status restore_drive(struct drives *drives, unsigned drive, void *lost,
                                       struct error *error)
{
    struct extent_file *file = &drives->files[drive];
    enum cairn_status status = check_mounted(drives, drive, error);
    if (status != CAIRN_OK)
        return status;
    if ((status = directory_watch_restore(&drives->watches[drive], error)) == CAIRN_OK &&
        !extent_file_is_in_place(file) && (status = extent_file_recreate(file, error)) == CAIRN_OK)
        *(uint32_t *)lost |= drive_bit(drive);
    return status != CAIRN_OK && drive > 0 ? take_down(drives, drive, error) : status;
}

enum cairn_status drives_restore(struct drives *drives, uint32_t *lost, struct error *error)
{
    return for_each_available(drives, restore_drive, lost, error);
}

struct measurement {
    struct disk_room *room;
    dev_t devices[DRIVES_MAX];
};

static enum cairn_status measure_drive(struct drives *drives, unsigned drive, void *context,
                                       struct error *error)
{
    (void)error;
    struct measurement *measurement = context;
    struct disk_room *room = measurement->room;
    struct stat file;
    uint64_t free_bytes;
    /* In this order, a write in between seems to add room and not to take it. */
    if (!directory_free_bytes(drives->files[drive].fd, &free_bytes) ||
        fstat(drives->files[drive].fd, &file) != 0)
        return CAIRN_OK;
    measurement->devices[drive] = file.st_dev;
    room->drives[drive] =
        (struct drive_room){.file_system = drive_bit(drive),
                            .spare_bytes = (int64_t)(free_bytes - drives->reserve_bytes),
                            .file_bytes = (uint64_t)file.st_blocks * S_BLKSIZE};
    for (unsigned i = 0; i < drive; i++) {
        if (room->drives[i].file_system && measurement->devices[i] == file.st_dev) {
            room->drives[i].file_system |= drive_bit(drive);
            room->drives[drive].file_system |= drive_bit(i);
        }
    }
    return CAIRN_OK;
}

void drives_measure(struct drives *drives, struct disk_room *room)
{
    for_each_available(drives, measure_drive, &(struct measurement){.room = room}, NULL);
}

/* ---- I/O ---- */

static enum cairn_status prepare_writes(struct drives *drives, const struct extent_run *run,
                                        struct error *error)
{
    uint64_t bytes[DRIVES_MAX] = {0};
    uint64_t ends[DRIVES_MAX] = {0};
    for (const struct extent_io *io = run->ios; io < run->ios + run->count; io++) {
        size_t drive = drive_of(io->offset);
        bytes[drive] += io->bytes;
        ends[drive] = MAX(ends[drive], offset_in_drive(io->offset) + io->bytes);
    }
    for (size_t i = 0; i < DRIVES_MAX; i++) {
        struct extent_file *file = &drives->files[i];
        if (bytes[i] == 0)
            continue;
        if (directory_check_space(file->fd, bytes[i], drives->reserve_bytes, error) != CAIRN_OK) {
            error_prefix(error, "write %s", file->path);
            return CAIRN_FULL;
        }
        extent_file_grow(file, ends[i]);
    }
    return CAIRN_OK;
}

static enum cairn_status move_in_turn(struct drives *drives, struct extent_run *run,
                                      struct error *error)
{
    enum cairn_status status = CAIRN_OK;
    for (const struct extent_io *io = run->ios; status == CAIRN_OK && io < run->ios + run->count;
         io++) {
        status = extent_file_move(&drives->files[drive_of(io->offset)], run->write, io, error);
        if (status == CAIRN_OK)
            run->advance(run, io->bytes);
        else
            run->failed = io;
    }
    return status;
}

/* Tells a failed drive from a file system that has just filled, and from one bad sector. */
static enum cairn_status judge_failure(struct drives *drives, const struct extent_run *run,
                                       struct error *error)
{
    unsigned drive = (unsigned)drive_of(run->failed->offset);
    if (run->write)
        return prepare_writes(drives, run, &(struct error){0}) == CAIRN_FULL
                   ? CAIRN_FULL
                   : take_down(drives, drive, error);
    if (drives->options.is_read_only || disk_available_drives(drives->disk) == drive_bit(drive))
        return CAIRN_DISK_ERROR;
    pthread_mutex_lock(&drives->states[drive].syncing);
    enum cairn_status status = extent_file_works(&drives->files[drive])
                                   ? CAIRN_DISK_ERROR
                                   : take_down(drives, drive, error);
    pthread_mutex_unlock(&drives->states[drive].syncing);
    return status;
}

enum cairn_status drives_move(struct drives *drives, struct extent_run *run, struct error *error)
{
    uint32_t set = 0;
    for (size_t i = 0; i < run->count; i++)
        set |= drive_bit(drive_of(run->ios[i].offset));
    if (!enter(drives, set))
        return FAIL(error, CAIRN_AGAIN, "its drive is unavailable");
    enum cairn_status status = run->write ? prepare_writes(drives, run, error) : CAIRN_OK;
    struct uring *uring = drives->has_io_uring ? own_uring(drives) : NULL;
    if (status == CAIRN_OK)
        status =
            uring ? uring_move(uring, drives->files, run, error) : move_in_turn(drives, run, error);
    FOR_EACH_DRIVE (i, run->write ? set : 0)
        drives->files[i].is_dirty = true;
    if (status == CAIRN_DISK_ERROR)
        status = judge_failure(drives, run, error);
    leave(drives, set);
    return status;
}

static enum cairn_status sync_drive(struct drives *drives, unsigned drive, void *context,
                                    struct error *error)
{
    (void)context;
    if (!drives->files[drive].is_dirty)
        return CAIRN_OK;
    pthread_mutex_lock(&drives->states[drive].syncing);
    enum cairn_status status = extent_file_sync(&drives->files[drive], error) == CAIRN_OK
                                   ? check_mounted(drives, drive, error)
                                   : take_down(drives, drive, error);
    pthread_mutex_unlock(&drives->states[drive].syncing);
    return status;
}

enum cairn_status drives_sync(struct drives *drives, struct error *error)
{
    enum cairn_status status = for_each_available(drives, sync_drive, NULL, error);
    if (status == CAIRN_OK && atomic_exchange(&drives->has_lost_writes, false))
        return FAIL(error, CAIRN_AGAIN, "a drive has become unavailable");
    return status;
}

void drives_discard(struct drives *drives, uint64_t offset, uint64_t bytes)
{
    unsigned drive = (unsigned)drive_of(offset);
    struct drive_state *state = &drives->states[drive];
    pthread_mutex_lock(&drives->mutex);
    bool is_available = enter(drives, drive_bit(drive));
    if (!is_available)
        VECTOR_PUSH(&state->owed_holes, (struct hole){.offset = offset, .bytes = bytes});
    pthread_mutex_unlock(&drives->mutex);
    if (is_available) {
        extent_file_discard(&drives->files[drive], offset, bytes);
        leave(drives, drive_bit(drive));
    } else if (offset_in_drive(offset + bytes) == 0) {
        /* Only the recovery frees a drive's end, which begins after the last object. */
        state->least_bytes = offset_in_drive(offset);
    }
}
