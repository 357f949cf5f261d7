/* Opens, watches and syncs the drives, and takes back those that were unavailable. */
#include "storage/backend/drives.h"

#include "storage/backend/uring.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define GROWTH_BYTES_MAX (256 * MIB)

static void close_uring(void *uring)
{
    uring_close(uring);
}

/* Any call but a move, with its arguments and results. */
struct file_call {
    struct drive_call call;
    struct drives *drives;
    struct hole hole;
    bool has_lost_file;
    dev_t device;
    struct drive_room room;
};

static struct file_call *file_call_of(struct drive_call *call)
{
    return CONTAINER_OF(call, struct file_call, call);
}

static struct file_call run_call(struct drives *drives, struct file_call call)
{
    call.drives = drives;
    drive_call_run(&drives->calls, &call.call, sizeof call);
    return call;
}

/* ---- Unavailable drives ---- */

static enum cairn_status take_down(struct drives *drives, unsigned drive, const struct error *cause)
{
    return drive_calls_take_down(&drives->calls, drive, cause);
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

/* So that the operator can unmount the drive. It may come back without its unsynced growth. */
static void close_files(struct drives *drives, unsigned drive)
{
    struct drive_state *state = &drives->states[drive];
    state->least_bytes = MAX(state->least_bytes, drives->files[drive].synced_bytes);
    extent_file_close(&drives->files[drive]);
    drive_ids_close_one(&drives->directories[drive]);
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

/* Makes the drive available, once no hole is owed. False if it fails again. */
static bool punch_owed_holes(struct drives *drives, unsigned drive)
{
    hole_vector *owed = &drives->states[drive].owed_holes;
    bool works = true;
    pthread_mutex_lock(&drives->calls.mutex);
    while (works && owed->count > 0) {
        struct hole hole = VECTOR_POP(owed);
        pthread_mutex_unlock(&drives->calls.mutex);
        works = extent_file_discard(&drives->files[drive], hole.offset, hole.bytes,
                                    &(struct error){0}) != CAIRN_DISK_ERROR;
        pthread_mutex_lock(&drives->calls.mutex);
        if (!works)
            VECTOR_PUSH(owed, hole);
    }
    if (works) {
        VECTOR_FREE(owed);
        correct_path(drives, drive);
        drives->disk->unavailable_drives &= ~drive_bit(drive);
    }
    pthread_mutex_unlock(&drives->calls.mutex);
    return works;
}

/* Looking into the directory of a drive that hangs would keep this one away too. */
static bool may_be_at(const struct disk *disk, unsigned drive, const char *path)
{
    FOR_EACH_DRIVE (other, disk_available_drives(disk) | disk->stuck_drives) {
        if (other != drive && disk->drive_names[other].path == path)
            return false;
    }
    return true;
}

static bool reopen_files(struct drives *drives, unsigned drive)
{
    close_files(drives, drive);
    for (size_t i = 0; i < drives->options.extent_path_count; i++) {
        const char *path = drives->options.extent_paths[i];
        if (may_be_at(drives->disk, drive, path) &&
            drive_ids_find(drives->directories, drive, path))
            return open_files(drives, drive, &(struct error){0}) == CAIRN_OK;
    }
    return false;
}

static enum cairn_status revive_drive(struct drive_call *call)
{
    struct drives *drives = file_call_of(call)->drives;
    unsigned drive = call->drive;
    struct extent_file *file = &drives->files[drive];
    /* RocksDB shares the first drive's directory, so that stays open. */
    if (drive == 0 || reopen_files(drives, drive)) {
        /* If the file was cut meanwhile, the next check finds that. */
        extent_file_expect(file, drives->states[drive].least_bytes);
        drives->states[drive].least_bytes = 0;
        if (extent_file_works(file) && punch_owed_holes(drives, drive)) {
            drive_calls_report(&drives->calls, drive, (struct error){"available again"});
            return CAIRN_OK;
        }
    }
    if (drive > 0)
        close_files(drives, drive);
    return CAIRN_AGAIN;
}

void drives_revive(struct drives *drives, unsigned drive)
{
    if (!drives->options.is_read_only)
        run_call(drives, (struct file_call){
                             .call = {.work = revive_drive, .drive = drive, .is_revival = true}});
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
    drive_calls_take_loss(&drives->calls);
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
    drive_calls_open(&drives->calls, disk, options);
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
    if (traits->drive_count == 1)
        drives->calls.timeout_ms = 0;
    return status == CAIRN_OK && !options->is_read_only ? drives_check(drives, error) : status;
}

void drives_close(struct drives *drives)
{
    drive_calls_close(&drives->calls);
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

/* Makes the call on each available drive, and goes on after one that no longer is. */
static enum cairn_status call_each(struct drives *drives,
                                   enum cairn_status (*work)(struct drive_call *call),
                                   uint32_t *lost, struct error *error)
{
    FOR_EACH_DRIVE (i, drives->disk->drives) {
        struct file_call done =
            run_call(drives, (struct file_call){.call = {.work = work, .drive = i}});
        if (lost && done.has_lost_file)
            *lost |= drive_bit(i);
        if (done.call.status != CAIRN_OK && done.call.status != CAIRN_AGAIN) {
            *error = done.call.error;
            return done.call.status;
        }
    }
    return CAIRN_OK;
}

static enum cairn_status check_drive(struct drive_call *call)
{
    struct drives *drives = file_call_of(call)->drives;
    struct extent_file *file = &drives->files[call->drive];
    enum cairn_status status = check_mounted(drives, call->drive, &call->error);
    if (status == CAIRN_OK)
        status = directory_watch_check(&drives->watches[call->drive], &call->error);
    if (status == CAIRN_OK && !extent_file_is_in_place(file))
        return FAIL(&call->error, CAIRN_DISK_ERROR, "%s was removed, replaced or cut", file->path);
    return status;
}

enum cairn_status drives_check(struct drives *drives, struct error *error)
{
    return call_each(drives, check_drive, NULL, error);
}

static enum cairn_status restore_drive(struct drive_call *call)
{
    struct drives *drives = file_call_of(call)->drives;
    unsigned drive = call->drive;
    struct error *error = &call->error;
    struct extent_file *file = &drives->files[drive];
    enum cairn_status status = check_mounted(drives, drive, error);
    if (status != CAIRN_OK)
        return status;
    if ((status = directory_watch_restore(&drives->watches[drive], error)) == CAIRN_OK &&
        !extent_file_is_in_place(file) && (status = extent_file_recreate(file, error)) == CAIRN_OK)
        file_call_of(call)->has_lost_file = true;
    return status != CAIRN_OK && drive > 0 ? take_down(drives, drive, error) : status;
}

enum cairn_status drives_restore(struct drives *drives, uint32_t *lost, struct error *error)
{
    return call_each(drives, restore_drive, lost, error);
}

static bool frees_holes_at_once(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
            system.f_type == TMPFS_MAGIC);
}

static enum cairn_status measure_drive(struct drive_call *call)
{
    struct file_call *result = file_call_of(call);
    int fd = result->drives->files[call->drive].fd;
    struct stat file;
    uint64_t free_bytes;
    /* In this order, a write in between seems to add room and not to take it. */
    if (!directory_free_bytes(fd, &free_bytes) || fstat(fd, &file) != 0)
        return CAIRN_OK;
    result->device = file.st_dev;
    result->room =
        (struct drive_room){.file_system = drive_bit(call->drive),
                            .spare_bytes = (int64_t)(free_bytes - result->drives->reserve_bytes),
                            .file_bytes = (uint64_t)file.st_blocks * S_BLKSIZE,
                            .frees_at_once = !result->drives->states[call->drive].cannot_punch &&
                                             frees_holes_at_once(fd)};
    return CAIRN_OK;
}

void drives_measure(struct drives *drives, struct disk_room *room)
{
    dev_t devices[DRIVES_MAX] = {0};
    FOR_EACH_DRIVE (drive, drives->disk->drives) {
        struct file_call done =
            run_call(drives, (struct file_call){.call = {.work = measure_drive, .drive = drive}});
        room->drives[drive] = done.room;
        devices[drive] = done.device;
        for (unsigned i = 0; done.room.file_system && i < drive; i++) {
            if (room->drives[i].file_system && devices[i] == done.device) {
                room->drives[i].file_system |= drive_bit(drive);
                room->drives[drive].file_system |= drive_bit(i);
            }
        }
    }
}

/* ---- Syncs and holes ---- */

static enum cairn_status sync_drive(struct drive_call *call)
{
    struct drives *drives = file_call_of(call)->drives;
    unsigned drive = call->drive;
    if (!drives->files[drive].is_dirty)
        return CAIRN_OK;
    pthread_mutex_lock(&drives->states[drive].syncing);
    enum cairn_status status = extent_file_sync(&drives->files[drive], &call->error) == CAIRN_OK
                                   ? check_mounted(drives, drive, &call->error)
                                   : take_down(drives, drive, &call->error);
    pthread_mutex_unlock(&drives->states[drive].syncing);
    return status;
}

enum cairn_status drives_sync(struct drives *drives, struct error *error)
{
    enum cairn_status status = call_each(drives, sync_drive, NULL, error);
    if (status == CAIRN_OK && drive_calls_take_loss(&drives->calls))
        return FAIL(error, CAIRN_AGAIN, "a drive has become unavailable");
    return status;
}

static enum cairn_status punch_hole(struct drive_call *call)
{
    struct drives *drives = file_call_of(call)->drives;
    struct hole hole = file_call_of(call)->hole;
    enum cairn_status status =
        extent_file_discard(&drives->files[call->drive], hole.offset, hole.bytes, &call->error);
    if (status == CAIRN_UNSUPPORTED &&
        !atomic_exchange(&drives->states[call->drive].cannot_punch, true))
        drive_calls_report(&drives->calls, call->drive,
                           (struct error){"its file system cannot punch holes, so removed objects "
                                          "keep their bytes and space until they are overwritten"});
    return status == CAIRN_DISK_ERROR ? take_down(drives, call->drive, &call->error) : CAIRN_OK;
}

/* False if the drive is available. */
static bool owe_hole(struct drives *drives, unsigned drive, struct hole hole)
{
    struct drive_state *state = &drives->states[drive];
    pthread_mutex_lock(&drives->calls.mutex);
    bool is_owed = !(disk_available_drives(drives->disk) & drive_bit(drive));
    if (is_owed)
        VECTOR_PUSH(&state->owed_holes, hole);
    pthread_mutex_unlock(&drives->calls.mutex);
    /* Only the recovery frees a drive's end, which begins after the last object. */
    if (is_owed && offset_in_drive(hole.offset + hole.bytes) == 0)
        state->least_bytes = offset_in_drive(hole.offset);
    return is_owed;
}

void drives_discard(struct drives *drives, uint64_t offset, uint64_t bytes)
{
    struct file_call call = {.call = {.work = punch_hole, .drive = (unsigned)drive_of(offset)},
                             .hole = {.offset = offset, .bytes = bytes}};
    while (!owe_hole(drives, call.call.drive, call.hole) &&
           run_call(drives, call).call.status == CAIRN_AGAIN)
        continue;
}
