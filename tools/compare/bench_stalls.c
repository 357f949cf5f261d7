/*
 * The longest stall of another client's lookup, during each large job of a store with many objects.
 * A store is filled once and serves all cases of its kind. A case that removes most of the objects
 * runs on a copy of the store's directory.
 */
#include "base/text.h"
#include "tools/bench/samples.h"
#include "tools/compare/bench_client.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"
#include "tools/compare/stall_probe.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROMPT_BLOCKS 999 /* with their snapshot, 1,000 objects */
#define LONG_BLOCKS sized(65536, 2048)
#define LONG_PROMPT (UINT32_C(1) << 30) /* no short prompt has this number */
#define DISK_STORE_RAM_BYTES (64 * MIB)
#define DISK_BYTES_MIN (16 * MIB) /* the least that the server accepts */
#define HOLD_MS 600000
#define AWAIT_NS_MAX (300 * NS_PER_S)
#define TLS_CLIENTS sized(64, 4)
#define RELOAD_SECRETS sized(4000, 10)
#define AMPLE_QUOTA_BYTES (1024 * GIB)
#define SECRET "cairn-compare-on-loopback-alone"

/* A filled store, with a client of it. */
struct stall_store {
    struct server_process server;
    struct bench_work *work; /* one short prompt */
    struct bench_client client;
    uint64_t objects;    /* of the fill */
    uint64_t disk_bytes; /* that they take */
    uint32_t next_prompt;
    struct short_text auth_file;
    struct short_text secret_file;
    struct short_text tls_file;
    struct stall_probe *probe;
};

static struct short_text name_with_size(const struct stall_store *store, const char *name)
{
    return text_of("%s, %" PRIu64 " objects", name, store->objects);
}

static void begin(struct stall_store *store)
{
    store->probe = stall_probe_start(&store->server);
}

static void end(struct stall_store *store, const char *job)
{
    figure_add(name_with_size(store, "stall").text, job, "", "ms",
               ms_from_ns(stall_probe_finish(store->probe)));
}

static void connect_client(struct stall_store *store)
{
    store->client = bench_client_connect(&store->server, store->server.local.text, store->work);
}

static void store_prompt(struct stall_store *store)
{
    work_set_prompt(store->work, store->next_prompt++);
    bench_client_store(&store->client);
}

static void await_status(const struct stall_store *store, const char *section, const char *name,
                         uint64_t least, uint64_t most)
{
    for (uint64_t deadline_ns = monotonic_ns() + AWAIT_NS_MAX;; sleep_ms(10)) {
        uint64_t value = bench_client_status(&store->client, section, name);
        if (value >= least && value <= most)
            return;
        REQUIRE(monotonic_ns() < deadline_ns, "the server's %s stays at %" PRIu64, name, value);
    }
}

static void write_auth_file(const struct stall_store *store, uint64_t quota_bytes,
                            unsigned other_secrets)
{
    FILE *file = fopen(store->auth_file.text, "we");
    REQUIRE(file, "write %s: %m", store->auth_file.text);
    fprintf(file,
            "[secret bench]\nsecret = " SECRET "\nrole = admin\ntenant = bench\nmapping = yes\n"
            "[tenant bench]\nquota = %" PRIu64 "\n",
            quota_bytes);
    for (unsigned i = 0; i < other_secrets; i++)
        fprintf(file, "[secret other%u]\nsecret = " SECRET "-%u\nrole = read\n", i, i);
    REQUIRE(fclose(file) == 0, "write %s: %m", store->auth_file.text);
}

/* The new quota shows when the server has applied the file. */
static void reload(const struct stall_store *store, uint64_t quota_bytes)
{
    kill(store->server.process.id, SIGHUP);
    await_status(store, "tenant", "quota_bytes", quota_bytes, quota_bytes);
}

/* ---- Cases that leave the disk store about as it is ---- */

static void case_flush(struct stall_store *store)
{
    begin(store);
    for (unsigned i = 0; i < sized(16, 1); i++)
        store_prompt(store);
    bench_client_flush(&store->client);
    end(store, "flush: puts and their flush");
}

static void list_everything(struct cairn_cache *cache)
{
    uint64_t cursor = 0;
    do {
        struct cairn_page *page;
        require_ok(cairn_list(cache, cursor, NULL, &page));
        cursor = page->cursor;
        cairn_free(page);
    } while (cursor != 0);
    do {
        struct cairn_boundary_page *page;
        require_ok(cairn_list_boundaries(cache, cursor, NULL, &page));
        cursor = page->cursor;
        cairn_free(page);
    } while (cursor != 0);
}

typedef enum cairn_status server_report_fn(struct cairn_client *client,
                                           const struct cairn_options *options, char **json);

static void case_reports(struct stall_store *store)
{
    static server_report_fn *const REPORTS[] = {cairn_server_status,  cairn_server_activity,
                                                cairn_server_layouts, cairn_server_tenants,
                                                cairn_server_lookups, cairn_members};
    const struct bench_work *work = store->work;
    char *json;
    begin(store);
    for (size_t i = 0; i < COUNT_OF(REPORTS); i++) {
        require_ok(REPORTS[i](store->client.client, NULL, &json));
        cairn_free(json);
    }
    require_ok(cairn_explain(store->client.client, work->layout->json, work->chain, work->tokens,
                             NULL, &json));
    cairn_free(json);
    end(store, "reports: status, usage, misses and explain");
    begin(store);
    list_everything(store->client.cache);
    end(store, "reports: all keys and the whole tree");
}

static void case_reload(struct stall_store *store)
{
    write_auth_file(store, 2 * AMPLE_QUOTA_BYTES, RELOAD_SECRETS);
    begin(store);
    reload(store, 2 * AMPLE_QUOTA_BYTES);
    end(store, "reload: a large auth file");
}

static void connect_over_tls(void *context, unsigned number)
{
    (void)number;
    const struct stall_store *store = context;
    struct bench_client client =
        bench_client_connect(&store->server, store->server.remote.text, store->work);
    bench_client_close(&client);
}

static void case_tls(struct stall_store *store)
{
    begin(store);
    run_threads(TLS_CLIENTS, connect_over_tls, store);
    end(store, "tls: clients that connect at once");
}

/* Returns cairnctl's own processor time. */
static double run_cairnctl_ms(const struct stall_store *store, const char *command,
                              const char *boundary)
{
    return ms_from_ns(process_run(
        WORDS(text_of("CAIRN_SECRET_FILE=%s", store->secret_file.text).text,
              text_of("%s/cairnctl", settings.programs).text, "--server", store->server.local.text,
              command, "--layout", store->work->layout->name, "--to", boundary)));
}

static void case_pin(struct stall_store *store)
{
    struct cairn_tally pinned;
    struct key_text key = work_key(store->work, 3);
    struct short_text name = name_with_size(store, "cairnctl pin");
    const char *hash = strrchr(key.text, '@') + 1;
    begin(store);
    figure_add(name.text, "by hash", "", "ms", run_cairnctl_ms(store, "pin", hash));
    run_cairnctl_ms(store, "unpin", key.text);
    figure_add(name.text, "by key", "", "ms", run_cairnctl_ms(store, "pin", key.text));
    run_cairnctl_ms(store, "unpin", key.text);
    end(store, "pin: pin and unpin four blocks");
    begin(store);
    require_ok(cairn_pin(store->client.cache, CAIRN_SCOPE_LAYOUT, NULL, 0, NULL, &pinned));
    REQUIRE(pinned.objects >= store->objects, "the pin left objects out");
    require_ok(cairn_unpin(store->client.cache, CAIRN_SCOPE_LAYOUT, NULL, 0, NULL, NULL));
    end(store, "pin: pin and unpin the layout");
}

static void case_subtree(struct stall_store *store)
{
    store_prompt(store);
    const struct cairn_object *leaf = &store->work->objects[store->work->count - 1];
    struct cairn_tally purged;
    begin(store);
    require_ok(cairn_purge_scope(store->client.cache, CAIRN_SCOPE_FROM, leaf->hash,
                                 leaf->hash_bytes, CAIRN_OPTIONS(.flags = CAIRN_DRY_RUN), NULL));
    require_ok(cairn_purge_scope(store->client.cache, CAIRN_SCOPE_FROM, leaf->hash,
                                 leaf->hash_bytes, NULL, &purged));
    REQUIRE(purged.objects == 2, "a leaf has a block and a snapshot");
    end(store, "subtree: count and purge one leaf");
}

/* ---- Cases that start a server on a copy of the disk store ---- */

static void case_purge(struct stall_store *store)
{
    server_process_start(&store->server);
    connect_client(store);
    uint64_t objects = bench_client_status(&store->client, NULL, "objects");
    REQUIRE(objects >= store->objects, "the restart lost objects");
    server_process_reset_peak(&store->server);
    begin(store);
    uint64_t start_ns = monotonic_ns();
    bench_client_purge(&store->client);
    await_status(store, NULL, "objects", 0, 0);
    figure_add(name_with_size(store, "purge").text, "Cairn", "", "ms",
               ms_from_ns(monotonic_ns() - start_ns));
    end(store, "purge: the layout");
    struct short_text name = name_with_size(store, "purge memory");
    figure_add(name.text, "Cairn", "", "MiB",
               (double)server_process_peak_overhead_bytes(&store->server) / MIB);
    figure_add(name.text, "allowance", "", "MiB",
               (double)server_process_allowance_bytes(objects) / MIB);
}

static uint64_t store_thread_ns(const struct stall_store *store)
{
    return server_process_store_thread_final_ns(&store->server);
}

/* Ends a job that passes over all objects, and that began at this processor time. */
static void end_pass(struct stall_store *store, const char *job, uint64_t start_ns)
{
    uint64_t spent_ns = store_thread_ns(store) - start_ns;
    end(store, job);
    figure_add(name_with_size(store, "store thread").text, job, "", "ms", ms_from_ns(spent_ns));
}

static void set_max_age(const struct stall_store *store, uint32_t max_age_s)
{
    write_auth_file(store, AMPLE_QUOTA_BYTES, 0);
    FILE *file = fopen(store->auth_file.text, "ae");
    REQUIRE(file && fprintf(file, "max-age = %us\n", max_age_s) > 0 && fclose(file) == 0,
            "write %s: %m", store->auth_file.text);
    kill(store->server.process.id, SIGHUP);
    await_status(store, "tenant", "max_age_s", max_age_s, max_age_s);
}

/* A layout's first sweep after a start is due at once, and the layout's later jobs wait for it. */
static void case_erasure(struct stall_store *store)
{
    server_process_start(&store->server);
    connect_client(store);
    char *json;
    begin(store);
    uint64_t start_ns = store_thread_ns(store);
    require_ok(cairn_purge_tags(store->client.client, (uint64_t[]){UINT64_MAX}, 1,
                                CAIRN_OPTIONS(.flags = CAIRN_DRY_RUN), &json));
    cairn_free(json);
    end_pass(store, "erasure: search for a salt", start_ns);
    begin(store);
    start_ns = store_thread_ns(store);
    set_max_age(store, 1000000);
    require_ok(cairn_purge_scope(store->client.cache, CAIRN_SCOPE_LAYOUT, NULL, 0,
                                 CAIRN_OPTIONS(.flags = CAIRN_DRY_RUN), NULL));
    end_pass(store, "erasure: a sweep that finds nothing", start_ns);
    begin(store);
    start_ns = store_thread_ns(store);
    set_max_age(store, 1);
    await_status(store, NULL, "objects", 0, 0);
    end_pass(store, "erasure: all objects expire", start_ns);
}

static void case_quota(struct stall_store *store)
{
    server_process_start(&store->server);
    connect_client(store);
    uint64_t quota_bytes = bench_client_status(&store->client, "tenant", "bytes") / 4 * 3;
    write_auth_file(store, quota_bytes, 0);
    begin(store);
    reload(store, quota_bytes);
    store_prompt(store);
    await_status(store, "tenant", "bytes", 0, quota_bytes);
    end(store, "quota: lowered by a quarter");
}

static void case_shrink(struct stall_store *store)
{
    store->server.disk_bytes = MAX(store->disk_bytes / 2, DISK_BYTES_MIN);
    server_process_spawn(&store->server);
    begin(store);
    connect_client(store);
    await_status(store, NULL, "disk_bytes", 0, store->server.disk_bytes);
    end(store, "shrink: a restart with half the disk");
}

/* ---- Cases of a store without a disk, whose objects are all held ---- */

static void hold(const struct bench_client *client)
{
    const struct bench_work *work = client->work;
    require_ok(cairn_exists(client->cache, work->chain, work->objects, work->count,
                            CAIRN_OPTIONS(.hold_ms = HOLD_MS)));
}

static uint64_t counter(const struct stall_store *store, const char *name)
{
    return bench_client_status(&store->client, "counters", name);
}

/* As many as a server makes at a time. The first call starts them. */
static void collect_recordings(const struct bench_client *client, bool is_last)
{
    for (uint64_t id = 1; id <= 4; id++) {
        char *json;
        require_ok(cairn_server_trace(client->client, client->work->layout->json, id, is_last, NULL,
                                      &json));
        cairn_free(json);
    }
}

/* Beside the held objects the pool has room for one long chain, so the second evicts the first. */
static void case_chain(struct stall_store *store)
{
    struct bench_work *work = work_create(hybrid_shape(LONG_BLOCKS));
    struct bench_client client =
        bench_client_connect(&store->server, store->server.local.text, work);
    work_set_prompt(work, LONG_PROMPT);
    begin(store);
    bench_client_store(&client);
    end(store, "chain: store 1M tokens");
    begin(store);
    bench_client_lookup(&client);
    end(store, "chain: look them up");
    collect_recordings(&client, false);
    begin(store);
    bench_client_lookup(&client);
    collect_recordings(&client, true);
    end(store, "chain: record their lookup");
    work_set_prompt(work, LONG_PROMPT + 1);
    begin(store);
    bench_client_store(&client);
    end(store, "chain: evict them");
    REQUIRE(counter(store, "ram_evictions") > work->count / 2, "the first chain was not evicted");
    bench_client_close(&client);
    work_free(work);
}

/* A put breaks a hold only when it finds nothing else to evict. */
static void case_held(struct stall_store *store)
{
    for (uint64_t added = 0; counter(store, "holds_broken") == 0; added += store->work->count) {
        REQUIRE(added < 4 * (uint64_t)LONG_BLOCKS, "the puts broke no hold");
        store_prompt(store);
        hold(&store->client);
    }
    struct bench_work *work = work_create(hybrid_shape(15));
    struct bench_client client =
        bench_client_connect(&store->server, store->server.local.text, work);
    begin(store);
    for (unsigned i = 0; i < sized(50, 2); i++) {
        work_set_prompt(work, store->next_prompt++);
        bench_client_store(&client);
        hold(&client);
    }
    end(store, "held: puts when every object is held");
    bench_client_close(&client);
    work_free(work);
}

/* ---- The stores ---- */

enum stall_store_kind { STORE_ON_DISK, STORE_COPIED, STORE_IN_RAM };

static const struct stall_case {
    const char *name;
    enum stall_store_kind kind;
    void (*run)(struct stall_store *store);
} CASES[] = {
    {"flush", STORE_ON_DISK, case_flush},   {"reports", STORE_ON_DISK, case_reports},
    {"reload", STORE_ON_DISK, case_reload}, {"tls", STORE_ON_DISK, case_tls},
    {"pin", STORE_ON_DISK, case_pin},       {"subtree", STORE_ON_DISK, case_subtree},
    {"purge", STORE_COPIED, case_purge},    {"quota", STORE_COPIED, case_quota},
    {"shrink", STORE_COPIED, case_shrink},  {"chain", STORE_IN_RAM, case_chain},
    {"held", STORE_IN_RAM, case_held},      {"erasure", STORE_COPIED, case_erasure},
};

bool bench_stalls_has_case(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (strcmp(CASES[i].name, name) == 0)
            return true;
    }
    return false;
}

static bool is_chosen(const char *name)
{
    return !settings.row_case || strcmp(settings.row_case, name) == 0;
}

static bool is_needed(enum stall_store_kind kind)
{
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (CASES[i].kind == kind && is_chosen(CASES[i].name))
            return true;
    }
    return false;
}

static void run_cases(struct stall_store *store, enum stall_store_kind kind)
{
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (CASES[i].kind == kind && is_chosen(CASES[i].name))
            CASES[i].run(store);
    }
}

static void run_on_copy(const struct stall_store *original, const struct stall_case *one)
{
    struct stall_store copy = *original;
    copy.server.directory = scratch_path("store");
    process_run(WORDS("cp", "-a", original->server.directory.text, copy.server.directory.text));
    write_auth_file(&copy, AMPLE_QUOTA_BYTES, 0);
    one->run(&copy);
    bench_client_close(&copy.client);
    server_process_remove(&copy.server);
}

/* An RSA key makes a handshake as costly for the server as it commonly gets. */
static void create_credentials(struct stall_store *store)
{
    store->auth_file = scratch_path("auth");
    store->secret_file = scratch_path("secret");
    store->tls_file = scratch_path("tls");
    store->server.auth_file = store->auth_file.text;
    store->server.secret_file = store->secret_file.text;
    write_file(store->secret_file.text, SECRET);
    write_file(store->auth_file.text, ""); /* which closes it to other users */
    write_auth_file(store, AMPLE_QUOTA_BYTES, 0);
    if (!is_chosen("tls"))
        return;
    process_run(WORDS("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1",
                      "-subj", "/CN=compare", "-addext", "subjectAltName=IP:127.0.0.1", "-out",
                      store->tls_file.text, "-keyout", store->tls_file.text));
    store->server.tls_file = store->tls_file.text;
}

static void measure_on_disk(struct bench_work *work, uint64_t objects)
{
    struct stall_store store = {
        .server = {.ram_bytes = DISK_STORE_RAM_BYTES, .disk_bytes = AMPLE_DISK_BYTES},
        .work = work,
        .objects = objects};
    create_credentials(&store);
    server_process_start(&store.server);
    connect_client(&store);
    begin(&store);
    while (store.next_prompt * work->count < objects)
        store_prompt(&store);
    bench_client_flush(&store.client);
    end(&store, "the puts that fill the store");
    run_cases(&store, STORE_ON_DISK);
    store.disk_bytes = bench_client_status(&store.client, NULL, "disk_bytes");
    bench_client_close(&store.client);
    process_stop(&store.server.process, SIGTERM);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (CASES[i].kind == STORE_COPIED && is_chosen(CASES[i].name))
            run_on_copy(&store, &CASES[i]);
    }
    server_process_remove(&store.server);
}

static void measure_in_ram(struct bench_work *work, uint64_t objects)
{
    uint64_t ram_bytes = (objects + LONG_BLOCKS + LONG_BLOCKS / 8) * POOL_PAGE_BYTES;
    struct stall_store store = {
        .server = {.ram_bytes = ram_bytes}, .work = work, .objects = objects};
    if (ram_bytes + ram_bytes / 8 > available_memory_bytes()) {
        note_print(
            name_with_size(&store, "Left out: chain and held").text,
            text_of("their pool of %s does not fit in the free memory", size_format(ram_bytes).text)
                .text);
        return;
    }
    server_process_start(&store.server);
    connect_client(&store);
    while (store.next_prompt * work->count < objects) {
        store_prompt(&store);
        hold(&store.client);
    }
    run_cases(&store, STORE_IN_RAM);
    bench_client_close(&store.client);
    server_process_remove(&store.server);
}

static void measure(uint64_t objects)
{
    struct bench_work *work = work_create(hybrid_shape(PROMPT_BLOCKS));
    objects = (objects + work->count - 1) / work->count * work->count;
    if (is_needed(STORE_ON_DISK) || is_needed(STORE_COPIED))
        measure_on_disk(work, objects);
    if (is_needed(STORE_IN_RAM))
        measure_in_ram(work, objects);
    work_free(work);
    figures_print();
}

void bench_stalls(void)
{
    measure(settings.stall_objects ? settings.stall_objects : sized(300000, 3000));
    if (!settings.stall_objects && !settings.is_quick)
        measure(3000000);
}
