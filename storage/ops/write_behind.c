/* Write-behind. */
#include "storage/ops/write_behind.h"

#include "storage/disk/commit.h"
#include "storage/disk/payload_io.h"

#define WRITE_OBJECTS_MAX 512
#define WRITE_BYTES_MAX (8 * MIB)
/* Objects occupy RAM from the start of their write to their commit. */
#define WINDOW_BYTES_MAX (512 * MIB) /* for each drive */
/* Records and inline payloads are copied on their way, and those copies are beyond --ram. */
#define STAGING_BYTES_MIN (2 * MIB)
#define BOUNDARIES_COUNTED_MAX 1024

struct write_job {
    struct job job;
    struct write_behind *writer;
    uint64_t failure_count; /* at its start */
    enum cairn_status status;
    struct error error;
    uint64_t boundary_count;
    uint32_t count;
    struct object *objects[WRITE_OBJECTS_MAX]; /* each has an I/O reference */
    uint64_t *checksums;                       /* of all their pieces */
};

static void write_work(struct job *job)
{
    struct write_job *write = CONTAINER_OF(job, struct write_job, job);
    size_t pieces = 0;
    for (uint32_t i = 0; i < write->count; i++)
        pieces += piece_count(write->objects[i]->bytes);
    uint64_t *checksums = write->checksums = calloc(pieces + 1, sizeof *checksums);
    if (!checksums) {
        write->status = FAIL_NO_MEMORY(&write->error);
        return;
    }
    struct payload payloads[WRITE_OBJECTS_MAX];
    for (uint32_t i = 0; i < write->count; i++) {
        payloads[i] = (struct payload){.object = write->objects[i],
                                       .extents = &write->objects[i]->disk,
                                       .checksums = checksums};
        checksums += piece_count(write->objects[i]->bytes);
    }
    write->status =
        payloads_move(write->writer->config, payloads, write->count, true, &write->error);
}

static void undo_write(struct write_behind *writer, struct object *object)
{
    commit_queue_discard(&writer->disk->commits, object);
    if (object->node)
        write_queue_set_state(&writer->disk->writes, object, DISK_QUEUED);
    write_queue_end(&writer->disk->writes, object);
}

static void write_done(struct job *job)
{
    struct write_job *write = CONTAINER_OF(job, struct write_job, job);
    struct write_behind *writer = write->writer;
    writer->job_count--;
    writer->boundary_count -= write->boundary_count;
    /* A sync that failed meanwhile may have lost these bytes, and no later one would say so. */
    bool written =
        write->status == CAIRN_OK && write->failure_count == writer->disk->commits.failure_count;
    size_t first_piece = 0;
    for (uint32_t i = 0; i < write->count; i++) {
        struct object *object = write->objects[written ? i : write->count - 1 - i];
        uint32_t pieces = piece_count(object->bytes);
        if (written && object->node)
            commit_queue_save_object(&writer->disk->commits, object,
                                     &write->checksums[first_piece]);
        else
            undo_write(writer, object);
        first_piece += pieces;
    }
    if (write->status != CAIRN_OK)
        commit_note_write_failure(&writer->disk->commits, write->status, &write->error);
    free(write->checksums);
    free(write);
}

static uint64_t window_bytes(const struct write_behind *writer)
{
    return MIN(WINDOW_BYTES_MAX * writer->disk->space.drives.drive_count,
               MIN(writer->config->pool_bytes, writer->disk->space.capacity_bytes) / 4);
}

static bool has_room_for(const struct write_behind *writer, const struct object *object)
{
    return writer->disk->space.used_bytes + disk_tier_charge_bytes(writer->disk, object->bytes) <=
           writer->disk->space.usable_bytes;
}

/* The parent, if it will get its record only because of what lies below it. Otherwise NULL. */
static const struct node *empty_parent(const struct node *node)
{
    const struct node *parent = node_parent(node);
    return parent && !parent->is_recorded && parent->tier_objects[TIER_DISK] == 0 ? parent : NULL;
}

/* A long run counts as if it reached the prompt's start. */
static uint64_t count_empty_ancestors(const struct node *node)
{
    uint64_t count = 0;
    for (const struct node *at = node; (at = empty_parent(at));) {
        if (++count == BOUNDARIES_COUNTED_MAX)
            return node->end_token / node_keyspace(node)->layout->step_tokens;
    }
    return count;
}

/* An object is committed together with all its ancestors' records, which wait in memory. So objects
 * with long chains take turns, or one commit would grow for as long as they kept coming. */
static bool has_room_for_ancestors(const struct write_behind *writer, const struct object *object)
{
    const struct commit_queue *commits = &writer->disk->commits;
    return !empty_parent(object_node(object)) ||
           (commits->unrecorded.count == 0 && commits->open.entry_count + writer->boundary_count <
                                                  BACKLOG_TURNS * commits->scheduler->turn_units);
}

static bool may_start(const struct write_behind *writer, const struct object *object)
{
    uint64_t writing = writer->disk->writes.writing_bytes;
    uint64_t staging_max =
        MAX(STAGING_BYTES_MIN, 4 * MIN(writer->config->inline_bytes_max, WINDOW_BYTES_MAX));
    return object && has_room_for(writer, object) && has_room_for_ancestors(writer, object) &&
           writer->disk->writes.staging_bytes < staging_max &&
           (writing == 0 || writing + object_page_bytes(object) <= window_bytes(writer));
}

/* False without memory. */
static bool add_object(struct write_behind *writer, struct write_job *write, struct object *object)
{
    struct extent_list extents = {0};
    if (!config_is_inline(writer->config, object->bytes) &&
        !disk_space_take(&writer->disk->space, object->bytes, &extents))
        return false;
    disk_space_charge(&writer->disk->space, disk_tier_charge_bytes(writer->disk, object->bytes));
    write_queue_begin(&writer->disk->writes, object);
    write_queue_set_state(&writer->disk->writes, object, DISK_WRITING);
    object->disk = extents;
    if (write->count == 0 || write->objects[write->count - 1]->node != object->node) {
        uint64_t boundaries = count_empty_ancestors(object_node(object));
        write->boundary_count += boundaries;
        writer->boundary_count += boundaries;
    }
    write->objects[write->count++] = object;
    return true;
}

static void start_write(struct write_behind *writer)
{
    struct write_job *write = calloc(1, sizeof *write);
    uint64_t bytes = 0;
    while (write && write->count < WRITE_OBJECTS_MAX && bytes < WRITE_BYTES_MAX) {
        struct object *object = write_queue_first(&writer->disk->writes);
        if (!may_start(writer, object) || !add_object(writer, write, object))
            break;
        bytes += object->bytes;
    }
    if (!write || write->count == 0) {
        free(write);
        commit_note_failure(&writer->disk->commits, &(struct error){"out of memory"});
        return;
    }
    write->job = (struct job){.kind = JOB_WRITE, .work = write_work, .done = write_done};
    write->writer = writer;
    write->failure_count = writer->disk->commits.failure_count;
    writer->job_count++;
    writer->config->executor->submit(writer->config->executor, &write->job);
}

/* Space comes free a commit after its eviction, so this evicts for a window of writes at once. */
static void evict_for(struct write_behind *writer, const struct object *next)
{
    uint64_t needed = disk_tier_charge_bytes(writer->disk, next->bytes);
    if (!disk_space_can_make_room(&writer->disk->space, needed)) {
        commit_note_failure(&writer->disk->commits,
                            &(struct error){"the file system has too little space left"});
        return;
    }
    uint64_t ahead = MIN(writer->disk->writes.queued_bytes,
                         MIN(window_bytes(writer), writer->disk->space.usable_bytes / 16));
    evict_for_disk(writer->evictor, MAX(needed, ahead), PRESSURE_UNHELD);
    if (writer->disk->space.releasing_bytes > 0 || writer->disk->writes.writing_bytes > 0)
        return;
    if (evict_for_disk(writer->evictor, needed, PRESSURE_BREAK_HOLDS) != ROOM_PENDING &&
        writer->disk->space.releasing_bytes == 0 && writer->loader->count == 0 &&
        !has_room_for(writer, next))
        commit_note_failure(&writer->disk->commits,
                            writer->disk->space.usable_bytes < writer->disk->space.capacity_bytes
                                ? &(struct error){"the file system is full, and has not given back "
                                                  "the space of evicted objects"}
                                : &(struct error){"--disk is too small for the next object"});
}

/* A layout or a pin since its put may have taken an object's room. It then stays in RAM alone, or
 * it would empty the disk in vain and block the queue. */
static struct object *next_to_write(struct write_behind *writer)
{
    struct object *object;
    while ((object = write_queue_first(&writer->disk->writes)) && !object_has_pin(object) &&
           !disk_tier_can_fit(writer->disk, object->bytes)) {
        write_queue_note_dropped(&writer->disk->writes, object);
        write_queue_set_state(&writer->disk->writes, object, DISK_NONE);
    }
    return object;
}

/* Reads go first, but cannot stop the writes: those are what frees RAM for them. */
static uint32_t write_jobs_max(const struct write_behind *writer)
{
    return writer->loader->count > 0 ? writer->disk->space.drives.drive_count
                                     : writer->config->executor->write_jobs_max;
}

static void write_required(struct write_behind *writer)
{
    while (!writer->disk->commits.failing && writer->job_count < write_jobs_max(writer) &&
           may_start(writer, next_to_write(writer)))
        start_write(writer);
    const struct object *next = next_to_write(writer);
    /* Each eviction adds changes of records, which take memory until they are committed. */
    if (commit_queue_has_backlog(&writer->disk->commits))
        return;
    if (!writer->disk->commits.failing && next && !has_room_for(writer, next))
        evict_for(writer, next);
    /* Node records are charged after the fact, and the limit or the file system's room may fall. */
    else if (writer->disk->space.used_bytes - writer->disk->space.releasing_bytes >
             writer->disk->space.usable_bytes)
        evict_for_disk(writer->evictor, 0, PRESSURE_BREAK_HOLDS);
}

void write_behind_init(struct write_behind *writer, const struct store_config *config,
                       struct disk_tier *disk, struct evictor *evictor, const struct loader *loader)
{
    *writer = (struct write_behind){.config = config,
                                    .disk = disk,
                                    .evictor = evictor,
                                    .loader = loader,
                                    .choice = {.writes = &disk->writes, .wear = &disk->wear}};
}

uint64_t write_behind_run(struct write_behind *writer, uint64_t now_ns)
{
    wear_update(&writer->disk->wear, writer->disk->stats->disk_written_bytes, now_ns);
    uint64_t next_ns = writer->disk->commits.failing
                           ? NEVER_NS
                           : write_choice_run(&writer->choice, window_bytes(writer), now_ns);
    disk_space_fit(&writer->disk->space);
    if (!writer->disk->commits.awaits_measurement)
        write_required(writer);
    return next_ns;
}
