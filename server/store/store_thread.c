/* The store's start, its turns, and its stop. */
#include "server/store/store_thread.h"

#include "base/clock.h"
#include "base/cpu_numa.h"
#include "base/system.h"
#include "base/text.h"
#include "server/cluster/peers.h"
#include "server/cluster/tenant_forks.h"
#include "server/log.h"
#include "storage/backend/workers.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/resource.h>

#define DISK_THREADS_MIN 4
#define FILE_CHECK_MS 1000
#define RUSAGE_BLOCK_BYTES 512

static _Thread_local bool is_store_thread;

/* Jansson allocates for every value that it parses, builds or prints. */
static void *allocate_json(size_t bytes)
{
    assert(!is_store_thread);
    return malloc(bytes);
}

void store_thread_forbid_json(void)
{
    json_set_alloc_funcs(allocate_json, free);
}

/* For a step that the main thread has the store thread take. */
struct store_step {
    struct store_thread *thread;
    enum cairn_status status;
    struct error *error;
};

static enum cairn_status take_step(struct store_thread *thread, void (*function)(void *step),
                                   struct error *error)
{
    struct store_step step = {.thread = thread, .status = CAIRN_OK, .error = error};
    loop_call(&thread->loop, function, &step);
    return step.status;
}

static uint64_t read_monotonic(struct clock *clock)
{
    (void)clock;
    return monotonic_ns();
}

static uint64_t read_calendar(struct clock *clock)
{
    (void)clock;
    return (uint64_t)time(NULL);
}

static struct clock machine_clock = {.monotonic_ns = read_monotonic, .unix_s = read_calendar};

static uint64_t process_written_bytes(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_oublock * RUSAGE_BLOCK_BYTES;
}

static void warn(const char *text)
{
    log_warning("%s", text);
}

/* With a ring a thread keeps a drive busy, and the cores set the pace. Without one each thread has
 * one request in flight. */
static unsigned count_disk_threads(const struct disk_traits *traits)
{
    unsigned for_drives = traits->drive_count * (traits->has_io_uring ? 2 : 8);
    unsigned for_cores = machine_cores() / 4;
    return MIN(WORKER_THREADS_MAX, MAX(DISK_THREADS_MIN, MAX(for_drives, for_cores)));
}

static enum cairn_status open_disk(struct store_thread *thread, struct server_info *info,
                                   struct error *error)
{
    const struct options *options = info->options;
    struct disk_options disk = {.path = options->directory,
                                .limit_bytes = options->disk_bytes,
                                .extent_paths = options->extent_directories,
                                .extent_path_count = options->extent_directory_count,
                                .forgotten_ids = options->forgotten_drives,
                                .forgotten_id_count = options->forgotten_drive_count,
                                .avoid_io_uring = options->disk_io == DISK_IO_THREADS,
                                .drive_timeout_ms = options->drive_timeout_ms,
                                .warn = warn};
    struct disk_traits *traits = &info->disk_traits;
    enum cairn_status status = disk_rocksdb_open(&disk, &thread->disk, traits, error);
    if (status != CAIRN_OK)
        return status;
    info->disk_threads =
        options->disk_threads ? (unsigned)options->disk_threads : count_disk_threads(traits);
    if (traits->buffered_path)
        log_warning("the file system of %s refuses direct I/O; using the page cache",
                    traits->buffered_path);
    if (!traits->has_io_uring && !disk.avoid_io_uring)
        log_info("io_uring is missing or forbidden; using threads for the disk");
    return CAIRN_OK;
}

enum cairn_status store_thread_open(struct store_thread *thread, struct server_info *info,
                                    const struct net_counters *counters, struct error *error)
{
    thread->context =
        (struct store_context){.loop = &thread->loop, .info = info, .counters = counters};
    activity_init(&thread->context.activity);
    enum cairn_status status = info->options->directory ? open_disk(thread, info, error) : CAIRN_OK;
    if (status == CAIRN_OK)
        status = peers_open(info->options, info->boot_id, &thread->context.peers, error);
    if (status == CAIRN_OK &&
        !(loop_open(&thread->loop) && loop_start_thread(&thread->loop, "cairn-store")))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "start the store thread: %m");
    return status;
}

static uint64_t on_turn(struct loop *loop)
{
    struct store_thread *thread = CONTAINER_OF(loop, struct store_thread, loop);
    uint64_t next_ns = store_run(thread->context.store);
    if (!thread->is_stopping)
        peers_run(thread->context.peers);
    return next_ns;
}

static void on_jobs_finished(evutil_socket_t fd, short what, void *workers)
{
    (void)fd, (void)what;
    workers_collect(workers);
}

static void take_store(void *argument)
{
    struct store_step *step = argument;
    struct store_thread *thread = step->thread;
    is_store_thread = true;
    store_take_thread(thread->context.store);
    peers_start(thread->context.peers, thread->context.store,
                thread->workers ? workers_executor(thread->workers) : NULL);
    thread->loop.on_turn = on_turn;
    if (!stalls_open(&thread->context.stalls, &thread->loop,
                     thread->context.info->options->stall_ms))
        step->status = FAIL_NO_MEMORY(step->error);
    if (thread->workers &&
        !(thread->jobs_finished = loop_watch(&thread->loop, workers_fd(thread->workers), 0,
                                             on_jobs_finished, thread->workers)))
        step->status = FAIL_NO_MEMORY(step->error);
}

enum cairn_status store_thread_recover(struct store_thread *thread, struct error *error)
{
    struct store_context *context = &thread->context;
    const struct options *options = context->info->options;
    enum cairn_status status =
        thread->disk ? workers_start(context->info->disk_threads, &thread->workers, error)
                     : CAIRN_OK;
    if (status != CAIRN_OK)
        return status;
    struct store_config config = {
        .pool = context->info->pool.base,
        .pool_bytes = context->info->pool.bytes,
        .entries_max = options->entries_max,
        .max_age_s = options->max_age_s,
        .eviction = options->eviction,
        .seed = random_u64(),
        .clock = &machine_clock,
        .warn = warn,
        .disk = thread->disk,
        .executor = thread->workers ? workers_executor(thread->workers) : NULL,
        .disk_bytes = options->disk_bytes,
        .inline_bytes_max = options->inline_bytes_max,
        .write_bytes_per_day =
            options->write_bytes_per_day == UINT64_MAX ? 0 : options->write_bytes_per_day,
        .process_written_bytes = process_written_bytes,
        .check_ms = FILE_CHECK_MS,
    };
    if ((status = store_create(&config, &context->store, error)) != CAIRN_OK) {
        error_prefix(error, "recover the store");
        return status;
    }
    struct store_stats stats = store_stats(context->store);
    if (thread->disk)
        log_info("recovered %" PRIu64 " objects (%s) from %s", stats.objects,
                 size_format(stats.disk_bytes).text, options->directory);
    return take_step(thread, take_store, error);
}

/* One tenant a message, so that the search of a long file never runs on the store thread. */
struct quota_walk {
    struct store *store;
    struct tenant *tenant;
    const char *name; /* a tenant's name lasts as long as the store */
    uint64_t quota_bytes;
    uint32_t max_age_s;
    struct pin_quota pin_quota;
};

static void add_tenant(void *argument)
{
    struct quota_walk *walk = argument;
    store_tenant(walk->store, (struct slice){(const uint8_t *)walk->name, strlen(walk->name)});
}

static void set_quota_and_advance(void *argument)
{
    struct quota_walk *walk = argument;
    if (walk->tenant) {
        store_set_quota(walk->store, walk->tenant, walk->quota_bytes);
        store_set_pin_quota(walk->store, walk->tenant, walk->pin_quota);
        store_set_max_age(walk->store, walk->tenant, walk->max_age_s);
    }
    walk->tenant = store_next_tenant(walk->store, walk->tenant);
    walk->name = walk->tenant ? tenant_info(walk->tenant)->name : NULL;
    walk->max_age_s = walk->tenant ? tenant_info(walk->tenant)->max_age_s : 0;
}

void store_thread_set_quotas(struct store_thread *thread, const struct auth_file *auth)
{
    struct quota_walk walk = {.store = thread->context.store};
    VECTOR_FOREACH (section, &auth->quotas) {
        walk.name = section->tenant;
        if (section->max_age_s != 0 || section->has_pin_bytes || section->has_pin_count ||
            section->has_pin_duration)
            loop_call(&thread->loop, add_tenant, &walk);
    }
    for (;;) {
        loop_call(&thread->loop, set_quota_and_advance, &walk);
        if (!walk.name)
            return;
        walk.quota_bytes = auth_file_quota(auth, walk.name);
        walk.pin_quota =
            auth_file_pin_quota(auth, walk.name, thread->context.info->options->pin_quota);
        /* The objects of a tenant that has left must not outlast its limit. */
        if (auth_file_has_tenant(auth, walk.name) || (!*walk.name && auth->secrets.count == 0))
            walk.max_age_s = auth_file_max_age_s(auth, walk.name);
    }
}

static void wait_for_peers(void *argument)
{
    struct store_thread *thread = argument;
    while (!peers_are_idle(thread->context.peers))
        loop_turn(&thread->loop);
}

void store_thread_save_peers(struct store_thread *thread)
{
    loop_call(&thread->loop, wait_for_peers, thread);
}

static void on_flushed(struct flush_waiter *waiter)
{
    (void)waiter;
}

/* True if another flush may do better. */
static bool flush_once(struct store_thread *thread, struct flush_waiter *flush)
{
    store_flush(thread->context.store, NULL, flush);
    thread->loop.next_turn_ns = 0;
    while (flush->status == CAIRN_PENDING)
        loop_turn(&thread->loop);
    return flush->status == CAIRN_DISK_ERROR && !flush->is_settled;
}

static void flush_all(void *argument)
{
    struct store_step *step = argument;
    struct store_thread *thread = step->thread;
    struct store *store = thread->context.store;
    struct flush_waiter flush = {.done = on_flushed, .status = CAIRN_OK};
    thread->is_stopping = true;
    wait_for_peers(thread);
    if (thread->disk) {
        log_info("stopping: %" PRIu64 " objects are left to write",
                 store_stats(store).unwritten_objects);
        /* A flush that finds files missing fails. The next waits for the retry that rebuilds them,
         * and if that has objects to write anew, it takes a third. */
        bool may_do_better = flush_once(thread, &flush);
        if (may_do_better && flush_once(thread, &flush) && !store_disk_is_failing(store))
            flush_once(thread, &flush);
    }
    peers_check_file(thread->context.peers);
    wait_for_peers(thread);
    if (flush.status != CAIRN_OK)
        step->status =
            FAIL(step->error, flush.status, "flush before stopping: %s", flush.error.text);
}

enum cairn_status store_thread_flush(struct store_thread *thread, struct error *error)
{
    return take_step(thread, flush_all, error);
}

static void finish_jobs(void *argument)
{
    struct store_thread *thread = argument;
    thread->is_stopping = true;
    while (!peers_are_idle(thread->context.peers) || store_has_jobs(thread->context.store))
        loop_turn(&thread->loop);
    thread->loop.on_turn = NULL;
}

void store_thread_pause(struct store_thread *thread)
{
    if (thread->context.store)
        loop_call(&thread->loop, finish_jobs, thread);
}

static void destroy(void *argument)
{
    struct store_thread *thread = argument;
    struct store_context *context = &thread->context;
    free(context->placement.assignments);
    tenant_forks_free(context->placement.forks);
    activity_free(&context->activity);
    stalls_close(&context->stalls);
    recordings_free(&context->recordings);
    store_destroy(context->store);
    event_drop(&thread->jobs_finished);
    workers_stop(thread->workers);
}

void store_thread_stop(struct store_thread *thread)
{
    if (thread->loop.has_thread)
        loop_call(&thread->loop, destroy, thread);
    loop_stop_thread(&thread->loop);
    peers_close(thread->context.peers);
    if (thread->disk)
        thread->disk->close(thread->disk);
}
