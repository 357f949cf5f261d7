/* Reads and writes the files that say which directory is which drive. */
#include "storage/backend/drive_ids.h"

#include "base/system.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES 17 /* an id in hex */

/* A missing file gives zeros. */
static enum cairn_status read_ids(int directory, const char *name, uint64_t *ids, size_t count,
                                  struct error *error)
{
    char text[DRIVES_MAX * LINE_BYTES + 2] = {0};
    memset(ids, 0, count * sizeof *ids);
    ssize_t bytes = directory_read_file(directory, name, text, sizeof text - 1);
    if (bytes < 0)
        return errno == ENOENT ? CAIRN_OK : FAIL(error, CAIRN_DISK_ERROR, "open %s: %m", name);
    bool is_valid = bytes == (ssize_t)(count * LINE_BYTES);
    for (size_t i = 0; is_valid && i < count; i++) {
        char *end;
        ids[i] = strtoull(text + i * LINE_BYTES, &end, 16);
        is_valid = end + 1 == text + (i + 1) * LINE_BYTES && ids[0] != 0;
    }
    return is_valid ? CAIRN_OK : FAIL(error, CAIRN_CORRUPT, "its %s file is damaged", name);
}

static enum cairn_status write_ids(int directory, const char *name, const uint64_t *ids,
                                   size_t count, struct error *error)
{
    char text[DRIVES_MAX * LINE_BYTES + 1];
    for (size_t i = 0; i < count; i++)
        snprintf(text + i * LINE_BYTES, LINE_BYTES + 1, "%016" PRIx64 "\n", ids[i]);
    return directory_write_file(directory, name, text, error);
}

/* Finds the number of an open directory, or 0 if it has none yet. */
static enum cairn_status identify(const struct drive_directory *drives, int directory,
                                  unsigned *number, struct error *error)
{
    uint64_t ids[2];
    *number = 0;
    enum cairn_status status = directory_lock(directory, error);
    if (status == CAIRN_OK)
        status = read_ids(directory, DRIVE_ID_FILE, ids, COUNT_OF(ids), error);
    if (status != CAIRN_OK)
        return status;
    if (ids[0] == 0 && faccessat(directory, DRIVE_EXTENT_FILE, F_OK, 0) == 0)
        return FAIL(error, CAIRN_INVALID,
                    "it has \"" DRIVE_EXTENT_FILE "\" but no " DRIVE_ID_FILE " file");
    if (ids[0] != 0 && ids[0] != drives[0].id)
        return FAIL(error, CAIRN_INVALID, "it belongs to another store; empty it to use it here");
    for (unsigned i = 1; ids[1] != 0 && i < DRIVES_MAX; i++) {
        if (drives[i].id == ids[1])
            *number = i;
    }
    if (*number != 0 && drives[*number].path)
        return FAIL(error, CAIRN_INVALID, "it is a copy of %s", drives[*number].path);
    return CAIRN_OK;
}

/* Records may still name a forgotten drive's number, so those go last. Should one be taken, the
 * checksums tell that its objects are gone. */
static struct drive_directory *unused_number(struct drive_directory *drives, uint32_t forgotten)
{
    struct drive_directory *unused = NULL;
    for (unsigned i = 1; i < DRIVES_MAX; i++) {
        if (drives[i].id == 0 && !(forgotten & drive_bit(i)))
            return &drives[i];
        unused = drives[i].id == 0 ? &drives[i] : unused;
    }
    return unused;
}

static enum cairn_status write_list(const struct drive_directory *drives, struct error *error)
{
    uint64_t ids[DRIVES_MAX];
    for (size_t i = 0; i < DRIVES_MAX; i++)
        ids[i] = drives[i].id;
    return write_ids(drives[0].fd, DRIVE_LIST_FILE, ids, DRIVES_MAX, error);
}

/* The store's id is written first, or after a crash the drive would seem another store's. The
 * drive's own enters the list last, or after a crash the drive would seem absent. */
static enum cairn_status record_new_drive(struct drive_directory *drives,
                                          struct drive_directory *drive, struct error *error)
{
    uint64_t ids[] = {drives[0].id, random_u64()};
    enum cairn_status status = write_list(drives, error);
    if (status == CAIRN_OK)
        status = write_ids(drive->fd, DRIVE_ID_FILE, ids, COUNT_OF(ids), error);
    drive->id = ids[1];
    return status == CAIRN_OK ? write_list(drives, error) : status;
}

static bool is_same_directory(const char *path, const char *other_path)
{
    struct stat one;
    struct stat other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* The lock would refuse a directory that is given twice too, but it would blame another server. */
static enum cairn_status check_distinct(const struct disk_options *options, struct error *error)
{
    for (size_t i = 0; i < options->extent_path_count; i++) {
        const char *path = options->extent_paths[i];
        for (size_t k = 0; k <= i; k++) {
            if (is_same_directory(path, k < i ? options->extent_paths[k] : options->path))
                return FAIL(error, CAIRN_INVALID, "the directory %s is given twice", path);
        }
    }
    return CAIRN_OK;
}

void drive_ids_close_one(struct drive_directory *drive)
{
    if (drive->is_open)
        close(drive->fd);
    drive->is_open = false;
}

static struct drive_directory open_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (struct drive_directory){.path = path, .is_open = fd >= 0, .fd = fd};
}

/* False if its DRIVE file is missing or unreadable. */
static bool read_own_ids(const struct drive_directory *drive, uint64_t ids[2])
{
    return drive->is_open &&
           read_ids(drive->fd, DRIVE_ID_FILE, ids, 2, &(struct error){0}) == CAIRN_OK &&
           ids[0] != 0;
}

bool drive_ids_find(struct drive_directory drives[DRIVES_MAX], unsigned number, const char *path)
{
    struct drive_directory found = open_directory(path);
    uint64_t ids[2];
    if (read_own_ids(&found, ids) && ids[0] == drives[0].id && ids[1] == drives[number].id &&
        directory_lock(found.fd, &(struct error){0}) == CAIRN_OK) {
        found.id = ids[1];
        drives[number] = found;
        return true;
    }
    drive_ids_close_one(&found);
    return false;
}

enum cairn_status drive_ids_check_store(const struct disk_options *options, struct error *error)
{
    char list[PATH_MAX];
    snprintf(list, sizeof list, "%s/" DRIVE_LIST_FILE, options->path);
    if (access(list, F_OK) == 0 || errno != ENOENT)
        return CAIRN_OK;
    for (size_t i = 0; i < options->extent_path_count; i++) {
        struct drive_directory drive = open_directory(options->extent_paths[i]);
        uint64_t ids[2];
        bool is_used = read_own_ids(&drive, ids);
        drive_ids_close_one(&drive);
        if (is_used)
            return FAIL(error, CAIRN_INVALID,
                        "extent directory %s: it belongs to another store; mount the drive of "
                        "--dir if that is missing, or else empty the directory to use it here",
                        drive.path);
    }
    return CAIRN_OK;
}

/* Enters a known directory under its number, and leaves any other in `unknown`. */
static enum cairn_status open_drive(struct drive_directory *drives, const char *path,
                                    struct drive_directory *unknown, struct error *error)
{
    unsigned number = 0;
    *unknown = open_directory(path);
    enum cairn_status status = unknown->is_open ? identify(drives, unknown->fd, &number, error)
                                                : FAIL(error, CAIRN_DISK_ERROR, "%m");
    if (status != CAIRN_OK) {
        error_prefix(error, "extent directory %s", path);
        drive_ids_close_one(unknown);
    } else if (number != 0) {
        unknown->id = drives[number].id;
        drives[number] = *unknown;
        *unknown = (struct drive_directory){0};
    }
    return status;
}

static void warn(const struct disk_options *options, const struct error *news)
{
    if (options->warn)
        options->warn(news->text);
}

static enum cairn_status forget_drive(struct drive_directory *drives, const char *text,
                                      const struct disk_options *options, uint32_t *forgotten,
                                      struct error *error)
{
    char *end;
    uint64_t id = strtoull(text, &end, 16);
    if (*end || id == 0 || !isxdigit((unsigned char)*text))
        return FAIL(error, CAIRN_INVALID,
                    "--forget-drive takes a drive's id, as cairnctl status shows it, not \"%s\"",
                    text);
    unsigned number = 0;
    while (number < DRIVES_MAX && drives[number].id != id)
        number++;
    if (number == DRIVES_MAX) {
        error_set(error, "--forget-drive %s: the store has no such drive, or has forgotten it",
                  text);
        warn(options, error);
        return CAIRN_OK;
    }
    if (drives[number].is_open)
        return FAIL(error, CAIRN_INVALID,
                    "--forget-drive %s names the drive in %s, which is there; leave that "
                    "directory out of the options to give it up",
                    text, drives[number].path);
    drives[number].id = 0;
    *forgotten |= drive_bit(number);
    return write_list(drives, error);
}

/* Guesses which absent drive each unknown directory stands for. False if none is absent. */
static bool assign_mount_points(struct drive_directory *drives, struct drive_directory *unknown,
                                const struct disk_options *options)
{
    uint32_t absent = 0;
    for (unsigned i = 0; i < DRIVES_MAX; i++)
        absent |= drives[i].id != 0 && !drives[i].is_open ? drive_bit(i) : 0;
    uint32_t unassigned = absent;
    for (size_t i = 0; absent && i < options->extent_path_count; i++) {
        if (!unknown[i].path)
            continue;
        struct error news;
        error_set(&news, "%s is left alone, since it may be the mount point of an absent drive",
                  unknown[i].path);
        warn(options, &news);
        if (unassigned)
            drives[__builtin_ctz(unassigned)].path = unknown[i].path;
        unassigned &= unassigned - 1;
    }
    return absent != 0;
}

static enum cairn_status add_drive(struct drive_directory *drives, struct drive_directory *fresh,
                                   uint32_t forgotten, struct error *error)
{
    struct drive_directory *drive = unused_number(drives, forgotten);
    *drive = *fresh;
    fresh->is_open = false;
    enum cairn_status status = record_new_drive(drives, drive, error);
    if (status != CAIRN_OK)
        error_prefix(error, "extent directory %s", drive->path);
    return status;
}

enum cairn_status drive_ids_open(struct drive_directory drives[DRIVES_MAX], int directory,
                                 const struct disk_options *options, struct error *error)
{
    uint64_t ids[DRIVES_MAX];
    enum cairn_status status = read_ids(directory, DRIVE_LIST_FILE, ids, DRIVES_MAX, error);
    for (size_t i = 1; i < DRIVES_MAX; i++)
        drives[i] = (struct drive_directory){.id = ids[i]};
    drives[0] = (struct drive_directory){.id = ids[0] ? ids[0] : random_u64(),
                                         .path = options->path,
                                         .is_open = true,
                                         .fd = directory};
    if (status == CAIRN_OK)
        status = check_distinct(options, error);
    struct drive_directory unknown[DRIVES_MAX] = {0};
    struct error unreadable = {""};
    for (size_t i = 0; status == CAIRN_OK && i < options->extent_path_count; i++) {
        if ((status = open_drive(drives, options->extent_paths[i], &unknown[i], error)) ==
            CAIRN_DISK_ERROR) {
            unreadable = *error;
            status = CAIRN_OK;
        }
    }
    uint32_t forgotten = 0;
    for (size_t i = 0; status == CAIRN_OK && i < options->forgotten_id_count; i++)
        status = forget_drive(drives, options->forgotten_ids[i], options, &forgotten, error);
    bool has_absent = status == CAIRN_OK && assign_mount_points(drives, unknown, options);
    if (has_absent && *unreadable.text) {
        warn(options, &unreadable);
    } else if (status == CAIRN_OK && *unreadable.text) {
        *error = unreadable;
        status = CAIRN_DISK_ERROR;
    }
    for (size_t i = 0; i < options->extent_path_count; i++) {
        if (status == CAIRN_OK && unknown[i].is_open && !has_absent && !options->is_read_only)
            status = add_drive(drives, &unknown[i], forgotten, error);
        drive_ids_close_one(&unknown[i]);
    }
    return status;
}
