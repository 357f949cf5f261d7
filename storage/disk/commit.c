/* Commits the queued changes, and retries while the disk fails. */
#include "storage/disk/commit.h"

#define RETRY_NS NS_PER_S
#define FAILURES_PER_WARNING 60
#define MEASURE_NS NS_PER_S
#define PUNCH_RECYCLED_NS (10 * NS_PER_S)
#define RECYCLED_EXTENTS_MIN 64 /* fewer holes are cheap enough */
#define RECYCLED_RUNS_AT_ONCE_MAX 1024

struct commit {
    struct job job;
    struct resumable completion; /* on the store thread, after a success */
    struct commit_queue *commits;
    bool is_retry;
    bool checks_files;
    bool measures;
    bool ends_wait_for_room;
    bool discards_first;
    struct disk_room room;
    struct saved_debt debt;
    uint64_t failure_count; /* at its start */
    enum cairn_status status;
    struct error error;
};

static bool stage_entry(const struct store_config *config, const struct commit_entry *entry)
{
    struct disk *disk = config->disk;
    struct slice key = {entry->data, entry->key_bytes};
    if (entry->change == CHANGE_NONE)
        return true;
    if (entry->change == CHANGE_REMOVE_PREFIX) {
        disk->stage_prefix_removal(disk, TABLE_RECORDS, key);
        if (entry->has_payload)
            disk->stage_prefix_removal(disk, TABLE_PAYLOADS, key);
        return true;
    }
    if (entry->change == CHANGE_DELETION) {
        struct reader value =
            reader_of((struct slice){entry->data + key.bytes, entry->value_bytes});
        disk->stage_deletion(disk, key, read_u64(&value));
        return true;
    }
    struct iovec bytes = {(void *)(entry->data + key.bytes), entry->value_bytes};
    struct spans value = {.all = &bytes, .count = 1, .bytes = entry->value_bytes};
    struct spans payload = {0};
    bool is_put = entry->change == CHANGE_PUT;
    if (entry->object && entry->has_payload)
        object_spans(entry->object, config->pool, entry->object->bytes, &payload);
    bool staged = !payload.failed;
    if (staged && entry->has_payload)
        disk->stage(disk, TABLE_PAYLOADS, key, is_put ? &payload : NULL);
    if (staged)
        disk->stage(disk, TABLE_RECORDS, key, is_put ? &value : NULL);
    spans_free(&payload);
    return staged;
}

static enum cairn_status write_entries(const struct store_config *config,
                                       const struct commit_batch *batch, struct error *error)
{
    struct disk *disk = config->disk;
    const struct commit_entry *entry;
    bool has_new_extents = false;
    STAILQ_FOREACH (entry, &batch->entries, link)
        has_new_extents |= entry->object && !entry->has_payload;
    enum cairn_status status = has_new_extents ? disk->sync_extents(disk, error) : CAIRN_OK;
    STAILQ_FOREACH (entry, &batch->entries, link) {
        /* The repair before the next commit drops what is staged. */
        if (status == CAIRN_OK && !stage_entry(config, entry))
            status = FAIL_NO_MEMORY(error);
    }
    return status == CAIRN_OK ? disk->commit(disk, error) : status;
}

static int compare_extents(const void *left, const void *right)
{
    uint64_t a = ((const struct extent *)left)->first_page;
    uint64_t b = ((const struct extent *)right)->first_page;
    return (a > b) - (a < b);
}

/* Each hole stalls the file's other I/O, so neighbours are joined. It leaves the extents sorted, so
 * that their return to the allocator makes few gaps on the way. */
static void join_neighbours(struct released_space *released)
{
    struct extent *extents = released->extents.items;
    if (released->extents.count == 0)
        return;
    qsort(extents, released->extents.count, sizeof *extents, compare_extents);
    struct extent *last = extents;
    for (const struct extent *next = last + 1; next < extents + released->extents.count; next++) {
        uint64_t pages = (uint64_t)last->pages + next->pages;
        if ((uint64_t)last->first_page + last->pages == next->first_page &&
            extent_drive(*last) == extent_drive(*next) && pages <= EXTENT_PAGES_MAX)
            last->pages = pages;
        else
            *++last = *next;
    }
    released->extents.count = (size_t)(last - extents) + 1;
}

static void discard_released(struct commit_queue *commits)
{
    struct disk *disk = commits->config->disk;
    join_neighbours(&commits->committed.released);
    VECTOR_FOREACH (extent, &commits->committed.released.extents) {
        if (!drive_allocator_recycles(&commits->space->drives, *extent))
            disk->discard_extent(disk, extent_offset(*extent), extent_bytes(*extent));
    }
}

static void commit_work(struct job *job)
{
    struct commit *commit = CONTAINER_OF(job, struct commit, job);
    struct commit_queue *commits = commit->commits;
    struct disk *disk = commits->config->disk;
    /* On a full file system the records' removal needs that room. Should the server crash before
     * it, their checksums tell that the objects are gone. */
    if (commit->discards_first)
        discard_released(commits);
    /* Without a debt there is nothing to save, since time has paid the one that was saved. */
    if (commit->debt.bytes > 0)
        disk->write_debt(disk, (struct slice){(const uint8_t *)&commit->debt, sizeof commit->debt});
    commit->status = commit->is_retry ? disk->repair(disk, &commit->error) : CAIRN_OK;
    if (commit->status == CAIRN_OK)
        commit->status = write_entries(commits->config, &commits->committed, &commit->error);
    if (commit->status == CAIRN_OK && commit->checks_files)
        commit->status = disk->check(disk, &commit->error);
    if (commit->status == CAIRN_OK && !disk_has_lost_data(disk))
        put_receipts_save(commits->writes->receipts);
    if (commit->status == CAIRN_OK && !commit->discards_first)
        discard_released(commits);
    if ((commit->measures |= commit->status == CAIRN_FULL))
        disk->measure(disk, &commit->room);
}

void commit_note_failure(struct commit_queue *commits, const struct error *cause)
{
    commits->failure_count++;
    if (commits->tier_failure_count++ % FAILURES_PER_WARNING == 0)
        config_warn(commits->config, "the disk tier fails, so new objects stay in RAM alone: %s",
                    cause->text);
    commits->failing = true;
    commits->retry_ns = config_now_ns(commits->config) + RETRY_NS;
    commits->index->stats->disk_errors++;
    struct error error;
    error_set(&error, "the disk tier fails: %s", cause->text);
    /* Deletes go on for as long as records can be written. */
    flush_waiters_fail(commits->waiters, commits->broken, &error);
}

void commit_note_write_failure(struct commit_queue *commits, enum cairn_status status,
                               const struct error *cause)
{
    if (status == CAIRN_AGAIN) {
        commits->index->stats->disk_errors++;
    } else if (status == CAIRN_FULL) {
        commits->awaits_measurement = true;
        commit_queue_request(commits);
    } else if (!commits->failing) {
        commit_note_failure(commits, cause);
    }
}

static void note_room(const struct commit *commit)
{
    struct commit_queue *commits = commit->commits;
    if (commit->measures)
        disk_space_note_room(commits->space, &commit->room, commits->config);
    commits->awaits_measurement &= !commit->ends_wait_for_room;
}

static void end_commit(struct commit *commit)
{
    struct commit_queue *commits = commit->commits;
    commits->running = false;
    put_receipts_end_commit(commits->writes->receipts,
                            commit->status == CAIRN_OK &&
                                !disk_has_lost_data(commits->config->disk));
    free(commit);
}

static void complete_some(struct resumable *job, struct scheduler *scheduler)
{
    struct commit *commit = CONTAINER_OF(job, struct commit, completion);
    struct commit_queue *commits = commit->commits;
    if (!commit_queue_complete(commits)) {
        scheduler_add(scheduler, job);
        return;
    }
    if (commit->is_retry && commit->failure_count == commits->failure_count)
        commits->failing = false;
    note_room(commit);
    end_commit(commit);
}

/* Whether eviction is about to make the room that a refused commit lacked. Each further refusal
 * must have freed more than the last. */
static bool room_will_follow(struct commit_queue *commits)
{
    const struct disk_space *space = commits->space;
    bool has_progressed = space->releasing_bytes >= commits->least_release_bytes;
    commits->least_release_bytes = space->releasing_bytes + 1;
    return has_progressed && space->usable_bytes < space->used_bytes;
}

static void commit_done(struct job *job)
{
    struct commit *commit = CONTAINER_OF(job, struct commit, job);
    struct commit_queue *commits = commit->commits;
    if (commit->status == CAIRN_OK) {
        commits->broken = false;
        commits->least_release_bytes = 0;
        scheduler_add(commits->scheduler, &commit->completion);
        return;
    }
    note_room(commit);
    bool may_repeat =
        !commits->failing && (commit->status == CAIRN_AGAIN ||
                              (commit->status == CAIRN_FULL && room_will_follow(commits)));
    commits->broken = !may_repeat;
    commit_queue_roll_back(commits);
    if (may_repeat) {
        commits->failure_count++;
        commit_queue_request(commits);
    } else {
        commit_note_failure(commits, &commit->error);
    }
    end_commit(commit);
}

/* Records of uses go with the next commit, or when someone waits for one. */
static bool may_rest(const struct commit_queue *commits, uint64_t now_ns)
{
    return commits->use_count > 0 && !commits->is_urgent && !commits->has_stale_layouts &&
           !commit_queue_has_backlog(commits) && TAILQ_EMPTY(&commits->waiters->list) &&
           now_ns < commits->uses_due_ns;
}

/* Recycled pages still have their old bytes and take space, so they do not stay long. */
static bool must_punch_recycled(const struct commit_queue *commits)
{
    const struct disk_space *space = commits->space;
    return space->drives.recycled_bytes > 0 &&
           (commits->punches_recycled || commits->writes->queued_bytes == 0 ||
            space->used_bytes + space->drives.recycled_bytes > space->usable_bytes);
}

/* Only the pages of many small objects are recycled, for writes that wait. Were those of a large
 * object in many pieces recycled too, the pieces would never join again. */
static void plan_recycling(struct commit_queue *commits, bool is_time_to_punch)
{
    struct drive_allocator *drives = &commits->space->drives;
    struct released_space *released = &commits->open.released;
    commits->punches_recycled |= is_time_to_punch;
    bool punches = must_punch_recycled(commits);
    drives->recycles = !punches && !commits->space->full_drives && commits->deletion_count == 0 &&
                       commits->writes->queued_bytes > 0 &&
                       released->extents.count >= RECYCLED_EXTENTS_MIN &&
                       released->extents.count <= 2 * commits->open.entry_count;
    for (size_t i = 0; punches && drives->recycled_bytes > 0 && i < RECYCLED_RUNS_AT_ONCE_MAX; i++)
        VECTOR_PUSH(&released->extents, drive_allocator_take_recycled(drives));
    commits->punches_recycled = punches && drives->recycled_bytes > 0;
}

static void commit_if_due(struct commit_queue *commits, uint64_t now_ns)
{
    bool is_retry = commits->failing && now_ns >= commits->retry_ns;
    if (commits->running || commits->unrecorded.count > 0 ||
        !(is_retry || (commit_queue_has_changes(commits) && !commits->broken)))
        return;
    bool has_layouts = !commits->has_stale_layouts || commit_queue_add_stale_layouts(commits);
    struct commit *commit = has_layouts ? malloc(sizeof *commit) : NULL;
    if (!commit) {
        commits->broken = true;
        commit_queue_roll_back(commits);
        commit_note_failure(commits, &(struct error){"out of memory"});
        return;
    }
    *commit =
        (struct commit){.job = {.kind = JOB_COMMIT, .work = commit_work, .done = commit_done},
                        .completion.step = complete_some,
                        .commits = commits,
                        .is_retry = is_retry,
                        .debt = wear_debt_after(commits->wear, commits->writes->writing_bytes),
                        .failure_count = commits->failure_count};
    commit->checks_files = !TAILQ_EMPTY(&commits->waiters->list) || commits->failing ||
                           commits->check_due_ns <= now_ns;
    if (commit->checks_files)
        commits->check_due_ns = now_ns + commits->config->check_ms * NS_PER_MS;
    commit->ends_wait_for_room = commits->awaits_measurement;
    commit->measures = commits->awaits_measurement || commits->measure_due_ns <= now_ns;
    /* Recycled pages are punched with the first measurement of each interval. */
    plan_recycling(commits, commit->measures && commits->measure_due_ns / PUNCH_RECYCLED_NS !=
                                                    (now_ns + MEASURE_NS) / PUNCH_RECYCLED_NS);
    if (commit->measures)
        commits->measure_due_ns = now_ns + MEASURE_NS;
    commit->discards_first = commits->space->room.drives[0].spare_bytes < 0;
    commit_queue_seal(commits);
    commits->running = true;
    put_receipts_begin_commit(commits->writes->receipts);
    commits->config->executor->submit(commits->config->executor, &commit->job);
}

uint64_t commit_run(struct commit_queue *commits, uint64_t now_ns)
{
    if (commits->failing) {
        commit_if_due(commits, now_ns);
        return NEVER_NS;
    }
    uint64_t check_ns = commits->config->check_ms ? commits->check_due_ns : NEVER_NS;
    if (check_ns <= now_ns || put_receipts_need_commit(commits->writes->receipts) ||
        (!commits->running && must_punch_recycled(commits)))
        commit_queue_request(commits);
    uint64_t next_ns = check_ns > now_ns ? check_ns : NEVER_NS;
    if (may_rest(commits, now_ns))
        return MIN(next_ns, commits->uses_due_ns);
    commit_if_due(commits, now_ns);
    return next_ns;
}
