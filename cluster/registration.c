/* The changes to a roster in etcd. Each is one transaction. */
#include "cluster/registration.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MARK_BYTES_MAX 64

static json_t *compare(json_t *key, bool exists)
{
    return json_pack("{so ss ss si}", "key", key, "target", "CREATE", "result",
                     exists ? "GREATER" : "EQUAL", "create_revision", 0);
}

static json_t *put(json_t *key, json_t *value, uint64_t lease)
{
    return json_pack("{s{so so sI}}", "request_put", "key", key, "value", value, "lease",
                     (json_int_t)lease);
}

static json_t *erase(json_t *key)
{
    return json_pack("{s{so}}", "request_delete_range", "key", key);
}

/* CAIRN_MISS, without a reason, if the conditions do not hold. */
static enum cairn_status transact(struct etcd *etcd, json_t *conditions, json_t *changes,
                                  struct error *error)
{
    json_auto_t *reply = NULL;
    enum cairn_status status =
        etcd_call(etcd, "kv/txn", json_pack("{so so}", "compare", conditions, "success", changes),
                  &reply, error);
    if (status == CAIRN_OK && !json_is_true(json_object_get(reply, "succeeded")))
        status = CAIRN_MISS;
    return status;
}

enum cairn_status registration_lease(struct registration *registration, struct error *error)
{
    json_auto_t *reply = NULL;
    enum cairn_status status = etcd_call(registration->etcd, "lease/grant",
                                         json_pack("{si}", "TTL", LEASE_S), &reply, error);
    registration->lease = etcd_number(reply, "ID");
    return status == CAIRN_OK && registration->lease == 0
               ? FAIL(error, CAIRN_UNAVAILABLE, "etcd has granted no lease")
               : status;
}

/* Takes the condition over. */
static enum cairn_status enter_if(struct registration *registration, json_t *condition,
                                  bool is_empty, struct error *error)
{
    const struct cluster_url *url = registration->url;
    const struct member_record *record = &registration->record;
    json_t *conditions = is_empty
                             ? json_pack("[o]", condition)
                             : json_pack("[oo]", condition,
                                         compare(roster_key(url, "forgotten/", record->id), false));
    json_t *changes =
        json_pack("[ooo]",
                  put(roster_key(url, "members/", record->id), member_record_encode(record),
                      registration->lease),
                  put(roster_key(url, "roster/", record->id), member_record_encode(record), 0),
                  erase(roster_key(url, "forgotten/", record->id)));
    return transact(registration->etcd, conditions, changes, error);
}

/* Then it is our own, from before a crash: two servers cannot have the same addresses. */
static json_t *has_our_record(const struct registration *registration)
{
    const struct member_record *record = &registration->record;
    return json_pack("{so ss ss so}", "key", roster_key(registration->url, "members/", record->id),
                     "target", "VALUE", "result", "EQUAL", "value", member_record_encode(record));
}

/* CAIRN_MISS if the member is not forgotten. */
static enum cairn_status read_mark(struct registration *registration, struct error *error)
{
    json_t *key = roster_key(registration->url, "forgotten/", registration->record.id);
    json_auto_t *reply = NULL;
    enum cairn_status status =
        etcd_call(registration->etcd, "kv/range", json_pack("{so}", "key", key), &reply, error);
    const json_t *pair = json_array_get(json_object_get(reply, "kvs"), 0);
    char *text = etcd_decode(json_object_get(pair, "value"), MARK_BYTES_MAX);
    json_auto_t *mark = text ? json_loads(text, 0, NULL) : NULL;
    registration->forgotten_at = etcd_number(mark, "forgotten_at");
    free(text);
    return status == CAIRN_OK && !pair ? CAIRN_MISS : status;
}

enum cairn_status registration_enter(struct registration *registration, bool is_empty,
                                     struct error *error)
{
    const struct cluster_url *url = registration->url;
    uint64_t id = registration->record.id;
    enum cairn_status status =
        enter_if(registration, compare(roster_key(url, "members/", id), false), is_empty, error);
    if (status == CAIRN_MISS)
        status = enter_if(registration, has_our_record(registration), is_empty, error);
    if (status != CAIRN_MISS)
        return status;
    status = read_mark(registration, error);
    if (status == CAIRN_OK)
        return FAIL(error, CAIRN_VOIDED, "this member was forgotten");
    return status == CAIRN_MISS
               ? FAIL(error, CAIRN_AGAIN, "another server has the id %s", member_id_format(id).text)
               : status;
}

static json_t *name_lease(const struct registration *registration)
{
    return json_pack("{sI}", "ID", (json_int_t)registration->lease);
}

enum cairn_status registration_renew(struct registration *registration, struct error *error)
{
    json_auto_t *reply = NULL;
    enum cairn_status status =
        etcd_call(registration->etcd, "lease/keepalive", name_lease(registration), &reply, error);
    if (status == CAIRN_OK && etcd_number(json_object_get(reply, "result"), "TTL") == 0)
        status = FAIL(error, CAIRN_MISS, "the lease has ended");
    return status;
}

enum cairn_status registration_leave(struct registration *registration, bool keeps_objects,
                                     struct error *error)
{
    const struct cluster_url *url = registration->url;
    uint64_t id = registration->record.id;
    /* A successor may have taken the key over by now. */
    json_t *is_ours =
        json_pack("[{so ss ss sI}]", "key", roster_key(url, "members/", id), "target", "LEASE",
                  "result", "EQUAL", "lease", (json_int_t)registration->lease);
    json_t *changes = json_pack("[o]", erase(roster_key(url, "members/", id)));
    if (!keeps_objects)
        json_array_append_new(changes, erase(roster_key(url, "roster/", id)));
    enum cairn_status status = transact(registration->etcd, is_ours, changes, error);
    return status == CAIRN_MISS ? CAIRN_OK : status;
}

enum cairn_status registration_forget(struct etcd *etcd, const struct cluster_url *url, uint64_t id,
                                      uint64_t forgotten_at, struct error *error)
{
    char mark[MARK_BYTES_MAX];
    snprintf(mark, sizeof mark, "{\"forgotten_at\":\"%" PRIu64 "\"}", forgotten_at);
    json_t *conditions = json_pack("[o]", compare(roster_key(url, "members/", id), false));
    json_t *changes = json_pack("[oo]", erase(roster_key(url, "roster/", id)),
                                put(roster_key(url, "forgotten/", id), etcd_encode(mark), 0));
    enum cairn_status status = transact(etcd, conditions, changes, error);
    return status == CAIRN_MISS ? FAIL(error, CAIRN_INVALID, "%s is not a member that is away",
                                       member_id_format(id).text)
                                : status;
}
