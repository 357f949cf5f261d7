/* STATUS (docs/protocol.md). The store thread takes a snapshot, and the codec thread
 * renders it. */
#include "base/clock.h"
#include "reports/reports.h"
#include "server/cluster/peers.h"
#include "server/ops/replies.h"

#include <inttypes.h>
#include <limits.h>

#define STALLED_CLIENTS_MAX 32

struct status_snapshot {
    const struct server_info *info;
    const struct net_counters *counters;
    enum role role;
    enum member_state state;
    struct store_stats stats;
    uint64_t quarantine_bytes; /* of the same moment as the claims that hold them */
    struct tenant_snapshot tenant;
    uint64_t stalled_bytes;
    size_t stalled_count;
    struct listed_stall {
        struct stalled_client client;
        const char *tenant; /* a name lasts as long as the store */
    } stalled[STALLED_CLIENTS_MAX];
};

/* Only an admin learns of other tenants' clients. */
static void list_stalled(struct status_snapshot *snapshot, const struct store_session *session)
{
    for (const struct stalled_client *client = session->context->stalls.clients; client;
         client = client->by_key.next) {
        if (snapshot->role < ROLE_ADMIN && client->key.tenant != session->tenant)
            continue;
        snapshot->stalled_bytes += client->put_bytes + client->get_bytes;
        if (snapshot->stalled_count < STALLED_CLIENTS_MAX)
            snapshot->stalled[snapshot->stalled_count++] = (struct listed_stall){
                .client = *client, .tenant = tenant_info(client->key.tenant)->name};
    }
}

static enum cairn_status run_status(struct store_command *command)
{
    const struct store_session *session = command->session;
    *(struct status_snapshot *)command->state =
        (struct status_snapshot){.info = session->context->info,
                                 .counters = session->context->counters,
                                 .role = session->caller.role,
                                 .state = peers_own_state(session->context->peers),
                                 .stats = store_stats(command->store),
                                 .quarantine_bytes = session->context->counters->quarantine_bytes,
                                 .tenant = snapshot_tenant(session->tenant)};
    list_stalled(command->state, session);
    return CAIRN_OK;
}

static json_t *describe_listeners(const struct server_info *info)
{
    json_t *list = json_array();
    for (size_t i = 0; i < info->listen_count; i++) {
        struct address address = info->listen[i].address;
        text_make_printable(address.text);
        list = with_item(list, json_string(address.text));
    }
    return list;
}

static json_t *with_machine(json_t *status, const struct server_info *info)
{
    const struct pool *pool = &info->pool;
    bool has_disk = info->options->directory != NULL;
    const char *io = !has_disk ? "none" : info->disk_traits.has_io_uring ? "io_uring" : "threads";
    const char *pages = pool->pages == PAGES_HUGETLB ? "hugetlb"
                        : pool->huge_bytes > 0       ? "transparent"
                                                     : "none";
    status = with_field(status, "listen", describe_listeners(info));
    status =
        with_field(status, "direct_io", json_boolean(has_disk && !info->disk_traits.buffered_path));
    status = with_field(status, "disk_io", json_string(io));
    status = with_count(status, "drives", info->disk_traits.drive_count);
    status = with_count(status, "disk_threads", info->disk_threads);
    status = with_count(status, "io_threads", info->io_threads);
    status = with_field(status, "huge_pages", json_string(pages));
    status = with_count(status, "ram_huge_bytes", pool->huge_bytes);
    status = with_count(status, "ram_faulted_bytes", pool->faulted_bytes);
    return with_count(status, "numa_nodes", (uint64_t)__builtin_popcountll(pool->nodes));
}

static json_t *describe_drives(const struct store_stats *stats)
{
    json_t *list = json_array();
    for (const struct drive_stats *drive = stats->drives;
         drive < stats->drives + stats->drive_count; drive++) {
        char id[17];
        char path[PATH_MAX];
        snprintf(id, sizeof id, "%016" PRIx64, drive->id);
        snprintf(path, sizeof path, "%s", drive->path ? drive->path : "");
        text_make_printable(path);
        const char *state = drive->is_unavailable ? "unavailable" : drive->is_full ? "full" : "ok";
        json_t *row = json_pack("{si ss ss? ss}", "drive", (int)drive->number, "id", id, "path",
                                drive->path ? path : NULL, "state", state);
        list = with_item(list, with_count(row, "used_bytes", drive->used_bytes));
    }
    return list;
}

static json_t *with_totals(json_t *status, const struct status_snapshot *snapshot)
{
    status = with_field(status, "drive_list", describe_drives(&snapshot->stats));
    status = with_count(status, "connections", snapshot->counters->connections);
    status = with_count(status, "quarantined_bytes", snapshot->quarantine_bytes);
    json_t *counters = json_object();
#define X(name) status = with_count(status, #name, snapshot->stats.name);
    STORE_GAUGES(X)
#undef X
#define X(name) counters = with_count(counters, #name, snapshot->stats.name);
    STORE_COUNTERS(X)
#undef X
    counters = with_count(counters, "refused_proofs", snapshot->counters->refused_proofs);
    return with_field(status, "counters", counters);
}

static json_t *with_stalled(json_t *status, const struct status_snapshot *snapshot)
{
    json_t *clients = json_array();
    for (size_t i = 0; i < snapshot->stalled_count; i++) {
        const struct stalled_client *client = &snapshot->stalled[i].client;
        const char *tenant = snapshot->stalled[i].tenant;
        json_t *one = json_pack("{ss ss ss}", "peer", client->key.peer, "name", client->key.name,
                                "tenant", *tenant ? tenant : DEFAULT_TENANT);
        one = with_count(one, "put_bytes", client->put_bytes);
        one = with_count(one, "get_bytes", client->get_bytes);
        clients = with_item(
            clients, with_count(one, "age_s", (monotonic_ns() - client->since_ns) / NS_PER_S));
    }
    return with_field(with_count(status, "stalled_bytes", snapshot->stalled_bytes),
                      "stalled_clients", clients);
}

static enum cairn_status encode_status(struct request *request, struct error *error)
{
    const struct status_snapshot *snapshot = request->state;
    const struct server_info *info = snapshot->info;
    char boot_id[17];
    snprintf(boot_id, sizeof boot_id, "%016" PRIx64, info->boot_id);
    const char *disk = !info->options->directory      ? "none"
                       : snapshot->stats.disk_failing ? "failing"
                                                      : "ok";
    json_t *status =
        json_pack("{ss ss ss ss so}", "version", CAIRN_VERSION, "boot_id", boot_id, "disk", disk,
                  "role", role_name(snapshot->role), "tenant", report_tenant(&snapshot->tenant));
    status = with_text(status, "state", member_state_name(snapshot->state));
    status = with_count(status, "uptime_s", (monotonic_ns() - info->started_ns) / NS_PER_S);
    status =
        with_field(status, "max_age_s",
                   info->options->max_age_s ? json_integer(info->options->max_age_s) : json_null());
    status = with_stalled(status, snapshot);
    /* Only an admin sees what all tenants together do. */
    if (snapshot->role >= ROLE_ADMIN)
        status = with_totals(with_machine(status, info), snapshot);
    return reply_with_json(request, status, error);
}

const struct op_handler status_handler = {
    .state_bytes = sizeof(struct status_snapshot), .run = run_status, .encode = encode_status};
