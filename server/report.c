/* The server's descriptions of itself (docs/protocol.md). */
#include "server/report.h"

#include "base/clock.h"
#include "base/text.h"
#include "keys/sizes.h"

#include <inttypes.h>
#include <jansson.h>

#define PAGE_LAYOUTS 16

/* These three take over both values, and pass a failure on as NULL. */
static json_t *with_field(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_count(json_t *object, const char *name, uint64_t count)
{
    return with_field(object, name, json_integer((json_int_t)count));
}

static json_t *with_item(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static char *to_text(json_t *value)
{
    char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
    json_decref(value);
    return text;
}

static json_t *describe_listeners(const struct listeners *listeners)
{
    json_t *list = json_array();
    for (size_t i = 0; i < listeners->count; i++) {
        struct address address = listeners->all[i].address;
        text_make_printable(address.text);
        if (address.scheme != SCHEME_UNIX || listeners->all[i].socket_count > 0)
            list = with_item(list, json_string(address.text));
    }
    return list;
}

static json_t *with_machine(json_t *status, const struct server *server)
{
    const struct pool *pool = &server->pool;
    const char *io = !server->disk                      ? "none"
                     : server->disk_traits.has_io_uring ? "io_uring"
                                                        : "threads";
    const char *pages = pool->pages == PAGES_HUGETLB ? "hugetlb"
                        : pool->huge_bytes > 0       ? "transparent"
                                                     : "none";
    status = with_field(status, "disk_io", json_string(io));
    status = with_count(status, "drives", server->disk_traits.drive_count);
    status = with_count(status, "disk_threads", server->disk_threads);
    status = with_count(status, "io_threads", server->io_loop_count);
    status = with_field(status, "huge_pages", json_string(pages));
    status = with_count(status, "ram_huge_bytes", pool->huge_bytes);
    status = with_count(status, "ram_faulted_bytes", pool->faulted_bytes);
    return with_count(status, "numa_nodes", (uint64_t)__builtin_popcountll(pool->nodes));
}

static json_t *describe_tenant(const struct tenant *tenant)
{
    const struct tenant_facts *facts = tenant_facts(tenant);
    char name[TENANT_NAME_BYTES_MAX + 1];
    snprintf(name, sizeof name, "%s", *facts->name ? facts->name : DEFAULT_TENANT);
    text_make_printable(name);
    json_t *described = json_pack("{ss}", "name", name);
    described = with_count(described, "layouts", facts->layouts);
    described = with_count(described, "objects", facts->objects);
    described = with_count(described, "bytes", facts->bytes);
    return facts->quota_bytes == NO_QUOTA
               ? with_field(described, "quota_bytes", json_null())
               : with_count(described, "quota_bytes", facts->quota_bytes);
}

char *report_status(const struct server *server, const struct access *access)
{
    struct store_stats stats = store_stats(server->store);
    char boot_id[17];
    snprintf(boot_id, sizeof boot_id, "%016" PRIx64, server->boot_id);
    const char *disk = !server->disk ? "none" : stats.disk_failing ? "failing" : "ok";
    json_t *status =
        json_pack("{ss ss ss ss so}", "version", CAIRN_VERSION, "boot_id", boot_id, "disk", disk,
                  "role", role_name(access->role), "tenant", describe_tenant(access->tenant));
    status = with_count(status, "uptime_s", (monotonic_ns() - server->started_ns) / NS_PER_S);
    if (access->role < ROLE_ADMIN)
        return to_text(status);
    status = with_field(status, "listen", describe_listeners(&server->listeners));
    status = with_field(status, "direct_io",
                        json_boolean(server->disk && !server->disk_traits.buffered_path));
    status = with_machine(status, server);
    status = with_count(status, "connections", server->connection_count);
    status = with_count(status, "quarantined_bytes", server->quarantine_bytes);
    json_t *counters = json_object();
#define X(name) status = with_count(status, #name, stats.name);
    STORE_GAUGES(X)
#undef X
#define X(name) counters = with_count(counters, #name, stats.name);
    STORE_COUNTERS(X)
#undef X
    counters = with_count(counters, "refused_proofs", server->refused_proofs);
    return to_text(with_field(status, "counters", counters));
}

/* For each group its shards' sizes, with null where none is known. */
static json_t *describe_sizes(const struct space_facts *facts)
{
    json_t *groups = json_array();
    for (uint32_t i = 0; i < facts->layout->group_count; i++) {
        const struct group *group = &facts->layout->groups[i];
        json_t *shards = json_array();
        for (uint32_t shard = 0; shard < group->shards; shard++) {
            uint64_t bytes = facts->sizes[group->first_slot + shard];
            shards = with_item(shards, bytes == SIZE_UNDECLARED ? json_null()
                                                                : json_integer((json_int_t)bytes));
        }
        groups = with_item(groups, shards);
    }
    return groups;
}

static json_t *describe_space(const struct space_facts *facts)
{
    const struct layout *layout = facts->layout;
    json_t *space =
        json_pack("{ss ss}", "name", layout->name, "fingerprint", layout->fingerprint_hex);
    space = with_count(space, "objects", facts->objects);
    space = with_count(space, "ram_bytes", facts->ram_bytes);
    space = with_count(space, "disk_bytes", facts->disk_bytes);
    space = with_field(space, "sizes", describe_sizes(facts));
    return with_field(space, "layout", json_loads(layout->json, 0, NULL));
}

char *report_layouts(const struct store *store, const struct tenant *tenant, uint64_t *cursor)
{
    const struct space *space = store_next_space(store, NULL);
    while (space && space_facts(space)->id < *cursor)
        space = store_next_space(store, space);
    json_t *page = json_array();
    for (; space && json_array_size(page) < PAGE_LAYOUTS; space = store_next_space(store, space)) {
        if (space_facts(space)->tenant == tenant)
            page = with_item(page, describe_space(space_facts(space)));
    }
    *cursor = space ? space_facts(space)->id : 0;
    return to_text(page);
}
