/* Who the members of a cluster are, by a list, by DNS or by etcd. */
#include "cluster/roster.h"

#include "base/json.h"
#include "base/text.h"
#include "cluster/placement/candidates.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY_BYTES_MAX 128
#define RECORD_BYTES_MAX 4096

struct member_id_text member_id_format(uint64_t id)
{
    struct member_id_text formatted;
    snprintf(formatted.text, sizeof formatted.text, "%016" PRIx64, id);
    return formatted;
}

bool member_id_parse(const char *text, uint64_t *id)
{
    uint64_t digits;
    if (strlen(text) != MEMBER_ID_DIGITS || !hex_parse((uint8_t *)&digits, text, MEMBER_ID_DIGITS))
        return false;
    *id = __builtin_bswap64(digits);
    return *id != 0;
}

/* Finds the record, or adds an empty one. */
static enum cairn_status record_of(struct roster *roster, uint64_t id,
                                   struct member_record **record, struct error *error)
{
    for (*record = roster->records; *record != roster->records + roster->count; ++*record) {
        if ((*record)->id == id)
            return CAIRN_OK;
    }
    if (roster->count == MEMBERS_MAX)
        return FAIL(error, CAIRN_LIMIT, "the cluster has more than %d members", MEMBERS_MAX);
    struct member_record *grown = reallocarray(roster->records, roster->count + 1, sizeof *grown);
    if (!grown)
        return FAIL_NO_MEMORY(error);
    roster->records = grown;
    *record = &grown[roster->count++];
    **record = (struct member_record){.id = id};
    return CAIRN_OK;
}

static enum cairn_status finish(struct roster *roster, enum cairn_status status)
{
    if (status != CAIRN_OK) {
        free(roster->records);
        *roster = (struct roster){0};
    } else if (roster->count > 1) {
        qsort(roster->records, roster->count, sizeof *roster->records, compare_ids);
    }
    return status;
}

/* The id leaves the scheme out, so that clients agree whichever transport they take. */
static enum cairn_status add_by_address(struct roster *roster, const struct address *address,
                                        struct error *error)
{
    const char *location = strchr(address->text, ':');
    uint64_t id = placement_key((struct slice){(const uint8_t *)location, strlen(location)}) | 1;
    struct member_record *record;
    enum cairn_status status = record_of(roster, id, &record, error);
    if (status == CAIRN_OK && record->address_count < MEMBER_ADDRESSES_MAX)
        record->addresses[record->address_count++] = *address;
    return status;
}

enum cairn_status roster_from_list(const struct cluster_url *url, struct roster *roster,
                                   struct error *error)
{
    *roster = (struct roster){0};
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < url->count; i++)
        status = add_by_address(roster, &url->addresses[i], error);
    return finish(roster, status);
}

/* A server with both kinds of address must count once, so IPv6 counts only where it is alone. */
static enum cairn_status add_endpoints(struct roster *roster, const struct address *name,
                                       const struct endpoint *endpoints, size_t count,
                                       struct error *error)
{
    int family = AF_INET6;
    for (size_t i = 0; i < count; i++)
        family = endpoints[i].any.sa_family == AF_INET ? AF_INET : family;
    enum cairn_status status = CAIRN_OK;
    for (const struct endpoint *at = endpoints; status == CAIRN_OK && at < endpoints + count;
         at++) {
        if (at->any.sa_family != family)
            continue;
        struct address address = {.scheme = name->scheme};
        inet_ntop(family, family == AF_INET ? (const void *)&at->v4.sin_addr : &at->v6.sin6_addr,
                  address.name, sizeof address.name);
        address_set_port(&address, name->port);
        status = add_by_address(roster, &address, error);
    }
    return status;
}

enum cairn_status roster_from_dns(const struct cluster_url *url, uint64_t deadline_ns,
                                  struct roster *roster, struct error *error)
{
    /* Room for one too many, of both families. */
    size_t room = 2 * (MEMBERS_MAX + 1);
    size_t count;
    *roster = (struct roster){0};
    struct endpoint *endpoints = calloc(room, sizeof *endpoints);
    enum cairn_status status =
        endpoints ? address_resolve_all(url->addresses, deadline_ns, endpoints, room, &count, error)
                  : FAIL_NO_MEMORY(error);
    if (status == CAIRN_OK)
        status = add_endpoints(roster, url->addresses, endpoints, count, error);
    if (status != CAIRN_OK)
        error_prefix(error, "%s", url->addresses->name);
    free(endpoints);
    return finish(roster, status == CAIRN_TIMEOUT ? CAIRN_UNAVAILABLE : status);
}

static json_t *key_of(const struct cluster_url *url, const char *folder, const char *rest)
{
    char key[KEY_BYTES_MAX];
    snprintf(key, sizeof key, "/cairn/%s/%s%s", url->name, folder, rest);
    return etcd_encode(key);
}

json_t *roster_key(const struct cluster_url *url, const char *folder, uint64_t id)
{
    return key_of(url, folder, member_id_format(id).text);
}

json_t *member_record_encode(const struct member_record *record)
{
    json_t *addresses = json_array();
    for (size_t i = 0; i < record->address_count; i++)
        json_array_append_new(addresses, json_string(record->addresses[i].text));
    json_t *value =
        json_pack("{si ss so sI sb}", "placement", PLACEMENT_VERSION, "version", CAIRN_VERSION,
                  "addresses", addresses, "capacity_bytes", (json_int_t)record->capacity_bytes,
                  "disk", record->disk == DISK_PRESENT);
    char *text = json_to_text(value);
    json_t *encoded = etcd_encode(text);
    free(text);
    return encoded;
}

/* Returns its placement version, or 0 if it is unreadable. Later releases may add schemes. */
static json_int_t decode_record(const json_t *encoded, struct member_record *record)
{
    char *text = etcd_decode(encoded, RECORD_BYTES_MAX);
    json_auto_t *value = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *addresses = json_object_get(value, "addresses");
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const char *address = json_string_value(json_array_get(addresses, i));
        struct error ignored;
        if (address && text_is_printable(address) && record->address_count < MEMBER_ADDRESSES_MAX)
            record->address_count += address_parse_exact(&record->addresses[record->address_count],
                                                         address, &ignored) == CAIRN_OK;
    }
    record->capacity_bytes =
        (uint64_t)MAX(0, json_integer_value(json_object_get(value, "capacity_bytes")));
    const json_t *disk = json_object_get(value, "disk");
    record->disk = json_is_true(disk)    ? DISK_PRESENT
                   : json_is_false(disk) ? DISK_NONE
                                         : DISK_UNKNOWN;
    json_int_t placement = json_integer_value(json_object_get(value, "placement"));
    free(text);
    return record->address_count > 0 && record->capacity_bytes > 0 ? MAX(0, placement) : 0;
}

/* False for a key that is none of ours. */
static bool parse_key(const json_t *encoded, bool *is_leased, uint64_t *id)
{
    char *key = etcd_decode(encoded, KEY_BYTES_MAX);
    char folder[16] = "";
    char digits[MEMBER_ID_DIGITS + 2] = "";
    bool fits = key && sscanf(key, "/cairn/%*[^/]/%15[^/]/%17s", folder, digits) == 2;
    free(key);
    *is_leased = strcmp(folder, "members") == 0;
    return fits && (*is_leased || strcmp(folder, "roster") == 0) && member_id_parse(digits, id);
}

/* The keys come in order, so a leased record comes before its lasting copy. */
static enum cairn_status add_pairs(struct roster *roster, const json_t *pairs, struct error *error)
{
    json_int_t oldest_placement = 0;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        struct member_record *record;
        bool is_leased;
        uint64_t id;
        if (!parse_key(json_object_get(pair, "key"), &is_leased, &id))
            continue;
        enum cairn_status status = record_of(roster, id, &record, error);
        if (status != CAIRN_OK)
            return status;
        if (!is_leased)
            roster->newest_join = MAX(roster->newest_join, etcd_number(pair, "create_revision"));
        if (record->address_count > 0)
            continue;
        json_int_t placement = decode_record(json_object_get(pair, "value"), record);
        record->is_away = !is_leased || placement == 0;
        if (!record->is_away && (oldest_placement == 0 || placement < oldest_placement))
            oldest_placement = placement;
    }
    if (oldest_placement > PLACEMENT_VERSION)
        return FAIL(error, CAIRN_UNSUPPORTED,
                    "the cluster places by version %lld, and this client knows %d; upgrade it",
                    oldest_placement, PLACEMENT_VERSION);
    return CAIRN_OK;
}

/* From members/ to the end of roster/. */
static json_t *range_with(const struct cluster_url *url, const char *name, uint64_t number)
{
    return json_pack("{so so sI}", "key", key_of(url, "members/", ""), "range_end",
                     key_of(url, "roster0", ""), name, (json_int_t)number);
}

enum cairn_status roster_from_etcd(struct etcd *etcd, const struct cluster_url *url,
                                   struct roster *roster, struct error *error)
{
    json_auto_t *reply = NULL;
    enum cairn_status status =
        etcd_call(etcd, "kv/range", range_with(url, "limit", 2 * MEMBERS_MAX), &reply, error);
    *roster =
        (struct roster){.revision = etcd_number(json_object_get(reply, "header"), "revision")};
    const json_t *pairs = json_object_get(reply, "kvs");
    if (json_is_true(json_object_get(reply, "more")) || json_array_size(pairs) > 2 * MEMBERS_MAX)
        status = FAIL(error, CAIRN_LIMIT, "the cluster has more than %d members", MEMBERS_MAX);
    if (status == CAIRN_OK)
        status = add_pairs(roster, pairs, error);
    return finish(roster, status);
}

enum cairn_status roster_await_change(struct etcd *etcd, const struct cluster_url *url,
                                      uint64_t revision, uint32_t timeout_ms)
{
    return etcd_await_event(etcd, range_with(url, "start_revision", revision + 1), timeout_ms);
}
