/*
 * Each tenant has a list of its own, so that no tenant can hold up another's deletes or have its
 * objects dropped. The members that an admin has forgotten count for all tenants.
 */
#include "server/cluster/peers.h"

#include "base/clock.h"
#include "base/system.h"
#include "cluster/roster.h"
#include "server/cluster/peer_files.h"
#include "server/log.h"

#include <stdlib.h>

#define FILE_CHECK_NS NS_PER_S

struct tenant_peers {
    struct peer_list list;
    bool is_confirmed;
    LIST_ENTRY(tenant_peers) link;
    char name[];
};

/* A request that waits: for the commit if it has emptied the tenant, and then for the file. */
struct recording {
    struct peers *peers;
    struct request *request; /* NULL once it is cancelled */
    void (*done)(struct request *request, enum cairn_status status, const struct error *error);
    struct tenant_peers *tenant;
    uint64_t emptied_at; /* not 0 while it waits for the commit */
    struct flush_waiter emptied;
    uint64_t change;
    LIST_ENTRY(recording) link;
};

struct peers {
    const char *directory;     /* NULL without a disk */
    struct executor *executor; /* with one */
    struct store *store;
    uint64_t id;
    _Atomic enum member_state state;
    struct peer_list forgotten;
    LIST_HEAD(, tenant_peers) tenants;
    LIST_HEAD(, recording) recordings;
    /* Changes are numbered from 1. */
    uint64_t changed;
    uint64_t saving; /* 0 unless the job runs */
    uint64_t saved;
    uint64_t next_check_ns;
    struct job check;
    bool is_checking;
    bool disk_was_failing;
    uint64_t saved_checksum; /* 0: there is no file yet */
    /* The jobs': */
    uint64_t expected_checksum;
    bool is_file_missing;
    struct job save;
    struct writer content;
    enum cairn_status outcome;
    struct error error;
};

/* NULL without memory. */
static struct tenant_peers *tenant_named(struct peers *peers, const char *name, size_t bytes)
{
    struct tenant_peers *tenant;
    LIST_FOREACH (tenant, &peers->tenants, link) {
        if (strlen(tenant->name) == bytes && memcmp(tenant->name, name, bytes) == 0)
            return tenant;
    }
    if ((tenant = calloc(1, sizeof *tenant + bytes + 1))) {
        memcpy(tenant->name, name, bytes);
        LIST_INSERT_HEAD(&peers->tenants, tenant, link);
    }
    return tenant;
}

static void encode(const struct peers *peers, struct writer *out)
{
    const struct tenant_peers *tenant;
    write_peer_list(out, &peers->forgotten);
    LIST_FOREACH (tenant, &peers->tenants, link) {
        write_string(out, tenant->name);
        write_peer_list(out, &tenant->list);
    }
}

static bool decode(struct peers *peers, struct slice content)
{
    struct reader in = reader_of(content);
    bool is_whole = peer_list_parse(&peers->forgotten, read_string(&in));
    while (is_whole && in.left > 0) {
        struct slice name = read_string(&in);
        struct tenant_peers *tenant =
            tenant_named(peers, name.data ? (const char *)name.data : "", name.bytes);
        is_whole =
            tenant && !tenant->list.peers && peer_list_parse(&tenant->list, read_string(&in));
    }
    return is_whole && !in.failed;
}

static void finish(struct recording *recording, enum cairn_status status, const struct error *error)
{
    if (recording->request)
        recording->done(recording->request, status, error);
    LIST_REMOVE(recording, link);
    free(recording);
}

static void write_files(struct job *job)
{
    struct peers *peers = CONTAINER_OF(job, struct peers, save);
    peers->outcome = peers->content.failed
                         ? FAIL_NO_MEMORY(&peers->error)
                         : peer_files_write(peers->directory, peers->id,
                                            writer_slice(&peers->content), &peers->error);
}

static void start_saving(struct peers *peers);

/* After a failure, the next request or check tries again. */
static void on_written(struct job *job)
{
    struct peers *peers = CONTAINER_OF(job, struct peers, save);
    uint64_t tried = peers->saving;
    peers->saving = 0;
    if (peers->outcome == CAIRN_OK) {
        peers->saved = tried;
        peers->saved_checksum = peer_files_checksum(writer_slice(&peers->content));
    }
    writer_free(&peers->content);
    for (struct recording *one = LIST_FIRST(&peers->recordings), *next; one; one = next) {
        next = LIST_NEXT(one, link);
        if (one->emptied_at == 0 && one->change <= tried)
            finish(one, peers->outcome, &peers->error);
    }
    if (peers->changed > tried)
        start_saving(peers);
}

static void start_saving(struct peers *peers)
{
    if (!peers->directory)
        peers->saved = peers->changed;
    if (peers->saving != 0 || peers->saved == peers->changed)
        return;
    peers->saving = peers->changed;
    encode(peers, &peers->content);
    peers->save = (struct job){.kind = JOB_COMMIT, .work = write_files, .done = on_written};
    peers->executor->submit(peers->executor, &peers->save);
}

static void save_again(struct peers *peers)
{
    peers->changed++;
    start_saving(peers);
}

static void check_file(struct job *job)
{
    struct peers *peers = CONTAINER_OF(job, struct peers, check);
    peers->is_file_missing = !peer_files_have_lists(peers->directory, peers->expected_checksum);
}

static void on_checked(struct job *job)
{
    struct peers *peers = CONTAINER_OF(job, struct peers, check);
    peers->is_checking = false;
    if (peers->is_file_missing || peers->saved != peers->changed)
        save_again(peers);
}

/* The file may have been removed or replaced, or its last write may have failed. */
static void start_checking(struct peers *peers)
{
    bool has_lists = peers->changed > 0 || peers->saved_checksum != 0;
    if (!peers->directory || !has_lists || peers->is_checking || peers->saving != 0)
        return;
    peers->expected_checksum = peers->saved_checksum;
    peers->next_check_ns = monotonic_ns() + FILE_CHECK_NS;
    peers->is_checking = true;
    peers->check = (struct job){.kind = JOB_COMMIT, .work = check_file, .done = on_checked};
    peers->executor->submit(peers->executor, &peers->check);
}

void peers_run(struct peers *peers)
{
    bool is_failing = store_disk_is_failing(peers->store);
    /* The store may just have rebuilt its directory. */
    if (peers->disk_was_failing && !is_failing)
        peers->next_check_ns = 0;
    peers->disk_was_failing = is_failing;
    if (monotonic_ns() >= peers->next_check_ns)
        start_checking(peers);
}

void peers_check_file(struct peers *peers)
{
    start_checking(peers);
}

void peers_note_emptied(struct peers *peers, uint64_t forgotten_at)
{
    struct peer own = {.id = peers->id,
                       .emptied_at = forgotten_at,
                       .placement_id = peers->id,
                       .flags = PEER_HAS_DISK};
    if (peers->directory &&
        peer_list_merge(&peers->forgotten, &(struct peer_list){.count = 1, .peers = &own},
                        &(struct error){{0}}) == CAIRN_OK)
        save_again(peers);
}

/* True if there is nothing to wait for. */
static bool save_for(struct recording *recording)
{
    struct peers *peers = recording->peers;
    recording->change = peers->changed;
    start_saving(peers);
    return peers->saved >= recording->change;
}

static void on_emptied(struct flush_waiter *waiter)
{
    struct recording *recording = CONTAINER_OF(waiter, struct recording, emptied);
    struct peer *own = peer_list_find(&recording->tenant->list, recording->peers->id);
    if (waiter->status == CAIRN_OK && own) {
        own->emptied_at = MAX(own->emptied_at, recording->emptied_at);
        recording->peers->changed++;
    }
    recording->emptied_at = 0;
    if (waiter->status != CAIRN_OK || save_for(recording))
        finish(recording, waiter->status, &waiter->error);
}

static void empty_tenant(struct recording *recording, const struct peer_news *news,
                         uint64_t forgotten_at)
{
    struct store *store = recording->peers->store;
    log_info("the cluster has forgotten this server, so deletes have passed it by; dropping the "
             "objects of the tenant \"%s\", as %s asks",
             recording->tenant->name, news->sender);
    recording->emptied_at = forgotten_at;
    recording->emptied.done = on_emptied;
    store_empty(store, news->tenant, &recording->emptied);
}

static enum cairn_status take_news(struct peers *peers, const struct peer_news *news,
                                   struct peer_list *list, struct error *error)
{
    bool has_any = false;
    FOR_EACH_PEER (peer, news->list) {
        has_any |= peer_list_lacks(list, peer);
        if (news->is_forgetting && news->list->count <= MEMBER_ADDRESSES_MAX)
            log_info("%s has had the member %s (%s) forgotten", news->sender,
                     member_id_format(peer->id).text, peer->address);
    }
    peers->changed += has_any;
    return has_any ? peer_list_merge(list, news->list, error) : CAIRN_OK;
}

enum cairn_status peers_record(struct peers *peers, const struct peer_news *news,
                               struct error *error)
{
    const char *name = tenant_info(news->tenant)->name;
    struct tenant_peers *tenant = tenant_named(peers, name, strlen(name));
    struct recording *recording = malloc(sizeof *recording);
    enum cairn_status status =
        tenant && recording
            ? take_news(peers, news, news->is_forgetting ? &peers->forgotten : &tenant->list, error)
            : FAIL_NO_MEMORY(error);
    if (status == CAIRN_OK) {
        *recording = (struct recording){
            .peers = peers, .request = news->request, .done = news->done, .tenant = tenant};
        tenant->is_confirmed |= news->confirms;
        const struct peer *own = peer_list_find(&tenant->list, peers->id);
        if (!news->is_forgetting && own && peer_is_forgotten(own))
            empty_tenant(recording, news, own->forgotten_at);
        if (recording->emptied_at != 0 || !save_for(recording)) {
            LIST_INSERT_HEAD(&peers->recordings, recording, link);
            return CAIRN_PENDING;
        }
    }
    free(recording);
    return status;
}

void peers_cancel(struct peers *peers, const struct request *request)
{
    struct recording *recording;
    LIST_FOREACH (recording, &peers->recordings, link) {
        if (recording->request == request)
            recording->request = NULL;
    }
}

enum cairn_status peers_describe(struct peers *peers, const char *tenant_name, bool may_record,
                                 struct writer *reply, struct error *error)
{
    const struct tenant_peers *tenant = tenant_named(peers, tenant_name, strlen(tenant_name));
    if (!tenant)
        return FAIL_NO_MEMORY(error);
    write_u64(reply, peers->id);
    write_u32(reply, (peers->directory ? PEERS_REPLY_HAS_DISK : 0) |
                         (may_record ? PEERS_REPLY_MAY_RECORD : 0) |
                         (tenant->is_confirmed ? PEERS_REPLY_IS_CONFIRMED : 0) |
                         (peers->state == MEMBER_RETIRED ? PEERS_REPLY_IS_RETIRED : 0));
    write_peer_list(reply, &tenant->list);
    write_peer_list(reply, &peers->forgotten);
    return CAIRN_OK;
}

/* A server whose disk is full must still start, so a new id may be written later. */
static enum cairn_status load(struct peers *peers, bool needs_id, struct error *error)
{
    const char *path = peers->directory;
    struct writer content = {0};
    enum cairn_status status = peer_files_read(path, &peers->id, &content, error);
    if (status == CAIRN_OK && content.bytes > 0 && !decode(peers, writer_slice(&content)))
        status = FAIL(error, CAIRN_CORRUPT, "%s: this release cannot read its PEERS file", path);
    if (content.bytes > 0)
        peers->saved_checksum = peer_files_checksum(writer_slice(&content));
    writer_free(&content);
    if (status != CAIRN_OK || peers->id != 0)
        return status;
    peers->id = random_u64();
    status = peer_files_write(path, peers->id, (struct slice){0}, error);
    peers->changed += status != CAIRN_OK;
    return needs_id ? status : CAIRN_OK;
}

enum cairn_status peers_open(const struct options *options, uint64_t boot_id, struct peers **opened,
                             struct error *error)
{
    struct peers *peers = *opened = malloc(sizeof *peers);
    if (!peers)
        return FAIL_NO_MEMORY(error);
    *peers = (struct peers){.directory = options->directory, .id = boot_id};
    return peers->directory ? load(peers, options->join != NULL, error) : CAIRN_OK;
}

void peers_start(struct peers *peers, struct store *store, struct executor *executor)
{
    peers->store = store;
    peers->executor = executor;
}

uint64_t peers_own_id(const struct peers *peers)
{
    return peers->id;
}

enum member_state peers_own_state(const struct peers *peers)
{
    return peers->state;
}

void peers_set_own_state(struct peers *peers, enum member_state state)
{
    peers->state = state;
}

const char *member_state_name(enum member_state state)
{
    static const char *const NAMES[] = {"serving", "draining", "retired"};
    return NAMES[state];
}

bool peers_name_any(const struct peers *peers, struct slice ids)
{
    const struct tenant_peers *tenant;
    LIST_FOREACH (tenant, &peers->tenants, link) {
        for (struct reader in = reader_of(ids); in.left > 0;) {
            if (peer_list_find(&tenant->list, read_u64(&in)))
                return true;
        }
    }
    return false;
}

bool peers_are_idle(const struct peers *peers)
{
    return peers->saving == 0 && !peers->is_checking && LIST_EMPTY(&peers->recordings);
}

void peers_close(struct peers *peers)
{
    if (!peers)
        return;
    for (struct tenant_peers *tenant = LIST_FIRST(&peers->tenants), *next; tenant; tenant = next) {
        next = LIST_NEXT(tenant, link);
        free(tenant->list.peers);
        free(tenant);
    }
    free(peers->forgotten.peers);
    free(peers);
}
