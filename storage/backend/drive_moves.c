/* Moves a run of extents, each drive's part of it in a call of its own. */
#include "storage/backend/drives.h"
#include "storage/backend/gathered_io.h"
#include "storage/backend/uring.h"

#include <stdlib.h>

/* One drive's part. A call that may get stuck has its own copy of the requests. */
struct move_call {
    struct drive_call call;
    struct drives *drives;
    struct extent_run *run; /* the caller's, or else `part` */
    struct extent_run part;
    struct extent_io ios[];
};

/* ---- On one drive ---- */

/* NULL if this thread cannot have one. */
static struct uring *own_uring(struct drives *drives)
{
    struct uring *uring = pthread_getspecific(drives->own_uring);
    if (uring || !(uring = uring_open()) || pthread_setspecific(drives->own_uring, uring) == 0)
        return uring;
    uring_close(uring);
    return NULL;
}

static enum cairn_status prepare_writes(struct extent_file *file, const struct extent_run *run,
                                        uint64_t reserve_bytes, struct error *error)
{
    uint64_t bytes = 0;
    uint64_t end = 0;
    for (const struct extent_io *io = run->ios; io < run->ios + run->count; io++) {
        bytes += io->bytes;
        end = MAX(end, offset_in_drive(io->offset) + io->bytes);
    }
    if (directory_check_space(file->fd, bytes, reserve_bytes, error) != CAIRN_OK) {
        error_prefix(error, "write %s", file->path);
        return CAIRN_FULL;
    }
    extent_file_grow(file, end);
    return CAIRN_OK;
}

static enum cairn_status move_in_turn(struct extent_file *file, struct extent_run *run,
                                      struct error *error)
{
    enum cairn_status status = CAIRN_OK;
    struct gathered_io request;
    for (size_t i = 0; status == CAIRN_OK && i < run->count; i += request.count) {
        gathered_io_fill(&request, run, i);
        if ((status = gathered_io_move(&request, file, run->write, error)) == CAIRN_OK)
            run->advance(run, request.bytes);
    }
    return status;
}

/* Tells a failed drive from a file system that has just filled, and from one bad sector. */
static enum cairn_status judge_failure(struct move_call *move)
{
    struct drives *drives = move->drives;
    unsigned drive = move->call.drive;
    struct extent_file *file = &drives->files[drive];
    if (move->run->write)
        return prepare_writes(file, move->run, drives->reserve_bytes, &(struct error){0}) ==
                       CAIRN_FULL
                   ? CAIRN_FULL
                   : drive_calls_take_down(&drives->calls, drive, &move->call.error);
    if (drives->options.is_read_only || disk_available_drives(drives->disk) == drive_bit(drive))
        return CAIRN_DISK_ERROR;
    pthread_mutex_lock(&drives->states[drive].syncing);
    enum cairn_status status =
        extent_file_works(file) ? CAIRN_DISK_ERROR
                                : drive_calls_take_down(&drives->calls, drive, &move->call.error);
    pthread_mutex_unlock(&drives->states[drive].syncing);
    return status;
}

static enum cairn_status move_on_drive(struct drive_call *call)
{
    struct move_call *move = CONTAINER_OF(call, struct move_call, call);
    struct drives *drives = move->drives;
    struct extent_run *run = move->run;
    struct extent_file *file = &drives->files[call->drive];
    enum cairn_status status =
        run->write ? prepare_writes(file, run, drives->reserve_bytes, &call->error) : CAIRN_OK;
    struct uring *uring = drives->has_io_uring ? own_uring(drives) : NULL;
    if (status == CAIRN_OK)
        status = uring ? uring_move(uring, file, run, &call->error)
                       : move_in_turn(file, run, &call->error);
    if (run->write)
        file->is_dirty = true;
    return status == CAIRN_DISK_ERROR ? judge_failure(move) : status;
}

/* ---- On several ---- */

/* What the caller knows of a drive's part. */
struct part {
    struct move_call *move; /* NULL once it has ended or is given up */
    size_t count;
    uint64_t moved_bytes;
    uint64_t passed_bytes; /* to the run's advance() */
};

struct split_run {
    struct part parts[DRIVES_MAX];
    enum cairn_status status;
    struct error *error;
};

static void advance_part(struct extent_run *run, uint64_t bytes)
{
    drive_call_advance(&CONTAINER_OF(run, struct move_call, part)->call, bytes);
}

/* NULL without memory. */
static struct move_call *start_part(struct drives *drives, const struct extent_run *run,
                                    unsigned drive, size_t count)
{
    struct move_call *move = malloc(sizeof *move + count * sizeof *move->ios);
    if (!move)
        return NULL;
    *move = (struct move_call){
        .call = {.work = move_on_drive, .drive = drive},
        .drives = drives,
        .run = &move->part,
        .part = {.write = run->write, .ios = move->ios, .advance = advance_part}};
    for (const struct extent_io *io = run->ios; io < run->ios + run->count; io++) {
        if (drive_of(io->offset) == drive)
            move->ios[move->part.count++] = *io;
    }
    drive_call_start(&drives->calls, &move->call);
    return move;
}

static void await_part(struct split_run *split, struct part *part, uint64_t bytes)
{
    if (!part->move || part->moved_bytes >= bytes)
        return;
    struct drive_call *call = &part->move->call;
    enum call_outcome outcome = drive_call_wait(call, bytes, &part->moved_bytes);
    if (outcome == CALL_HAS_ADVANCED)
        return;
    if (outcome == CALL_IS_GIVEN_UP) {
        split->status = FAIL(split->error, CAIRN_AGAIN, "its drive is unavailable");
    } else {
        if (split->status == CAIRN_OK && (split->status = call->status) != CAIRN_OK)
            *split->error = call->error;
        free(part->move);
    }
    part->move = NULL;
}

static enum cairn_status move_in_parts(struct drives *drives, struct extent_run *run, uint32_t set,
                                       struct error *error)
{
    struct split_run split = {.error = error};
    const struct extent_io *end = run->ios + run->count;
    for (const struct extent_io *io = run->ios; io < end; io++)
        split.parts[drive_of(io->offset)].count++;
    FOR_EACH_DRIVE (i, set) {
        if (!(split.parts[i].move = start_part(drives, run, i, split.parts[i].count)))
            split.status = FAIL_NO_MEMORY(error);
    }
    for (const struct extent_io *io = run->ios; split.status == CAIRN_OK && io < end; io++) {
        struct part *part = &split.parts[drive_of(io->offset)];
        await_part(&split, part, part->passed_bytes += io->bytes);
        if (split.status == CAIRN_OK)
            run->advance(run, io->bytes);
    }
    FOR_EACH_DRIVE (i, set)
        await_part(&split, &split.parts[i], UINT64_MAX);
    return split.status;
}

enum cairn_status drives_move(struct drives *drives, struct extent_run *run, struct error *error)
{
    uint32_t set = 0;
    for (size_t i = 0; i < run->count; i++)
        set |= drive_bit(drive_of(run->ios[i].offset));
    if (drives->calls.timeout_ms > 0 || __builtin_popcount(set) != 1)
        return move_in_parts(drives, run, set, error);
    struct move_call move = {.call = {.work = move_on_drive, .drive = (unsigned)__builtin_ctz(set)},
                             .drives = drives,
                             .run = run};
    drive_call_run_here(&drives->calls, &move.call);
    if (move.call.status != CAIRN_OK)
        *error = move.call.error;
    return move.call.status;
}
