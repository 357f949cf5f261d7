/* Hands each call of store.h to the module that serves it, with the parts that it needs. */
#include "storage/ops/delete.h"
#include "storage/ops/flush.h"
#include "storage/ops/gets.h"
#include "storage/ops/lookup.h"
#include "storage/ops/named_pins.h"
#include "storage/ops/open.h"
#include "storage/ops/pins.h"
#include "storage/ops/puts.h"
#include "storage/ops/queries.h"
#include "storage/ops/tenant_purge.h"
#include "storage/store.h"
#include "storage/store_parts.h"

/* The store, once it is asserted that the caller is its thread. */
#define OWNED(store) (scheduler_assert_thread(&(store)->scheduler), (store))

/* The same, for a call that must not see an object which has expired since the last turn. */
static struct store *up_to_date(struct store *store)
{
    if (OWNED(store)->index.has_max_age)
        index_read_clock(&store->index);
    return store;
}

struct index *store_index(const struct store *store)
{
    return (struct index *)&OWNED(store)->index;
}

struct scheduler *store_scheduler(struct store *store)
{
    return &OWNED(store)->scheduler;
}

uint64_t store_sequence(const struct store *store)
{
    return OWNED(store)->index.sequence;
}

bool store_disk_is_failing(const struct store *store)
{
    return OWNED(store)->disk.commits.failing;
}

struct tenant *store_tenant(struct store *store, struct slice name)
{
    return tenants_get(&OWNED(store)->index.tenants, name);
}

struct tenant *store_unlisted_tenant(struct store *store, struct slice name)
{
    return tenants_get_unlisted(&OWNED(store)->index.tenants, name);
}

struct tenant *store_next_tenant(const struct store *store, const struct tenant *tenant)
{
    return tenant ? tenant->by_name.next : OWNED(store)->index.tenants;
}

void store_set_quota(struct store *store, struct tenant *tenant, uint64_t bytes)
{
    OWNED(store)->index.quota_has_eased = true;
    tenant->info.quota_bytes = bytes;
}

void store_set_max_age(struct store *store, struct tenant *tenant, uint32_t max_age_s)
{
    expiry_set_max_age(&OWNED(store)->expiry, tenant, max_age_s);
    up_to_date(store);
}

enum cairn_status store_open(struct store *store, struct opening *opening,
                             struct keyspace **keyspace, struct error *error)
{
    return keyspace_open(&OWNED(store)->purger, opening, keyspace, error);
}

enum cairn_status store_open_text(struct store *store, struct tenant *tenant,
                                  struct slice layout_json, const struct cairn_shard_size *sizes,
                                  size_t size_count, struct keyspace **keyspace,
                                  struct error *error)
{
    struct opening opening = {
        .tenant = tenant, .sizes = sizes, .size_count = size_count, .is_writer = true};
    enum cairn_status status =
        layout_parse((const char *)layout_json.data, layout_json.bytes, &opening.layout, error);
    if (status == CAIRN_OK)
        status = store_open(store, &opening, keyspace, error);
    layout_free(opening.layout);
    return status;
}

void store_note_use(struct store *store, struct keyspace *keyspace)
{
    keyspace->last_use = ++OWNED(store)->index.keyspaces.use_count;
}

struct keyspace *store_find(const struct store *store, const struct tenant *tenant,
                            const struct fingerprint *fingerprint)
{
    return keyspaces_find(&OWNED(store)->index.keyspaces, tenant, fingerprint);
}

struct keyspace *store_next_keyspace(const struct store *store, const struct keyspace *keyspace)
{
    return keyspaces_next(&OWNED(store)->index.keyspaces, keyspace);
}

enum cairn_status store_lookup(struct store *store, struct keyspace *keyspace,
                               const struct survey_question *question, struct lookup *lookup,
                               struct error *error)
{
    return lookup_run(&up_to_date(store)->holds, claims_begin_prefetch(&store->claims), keyspace,
                      question, lookup, error);
}

void store_release_hold(struct store *store, struct keyspace *keyspace, uint64_t hold)
{
    holds_release(&OWNED(store)->holds, keyspace, hold);
}

enum cairn_status store_survey(struct store *store, struct keyspace *keyspace,
                               const struct survey_question *question, struct lookup *lookup,
                               struct known_prefix *known_prefix, struct error *error)
{
    return lookup_survey(&up_to_date(store)->holds, keyspace, question, lookup, known_prefix,
                         error);
}

bool store_begin_long_lookup(struct store *store, struct keyspace *keyspace,
                             struct lookup_waiter *waiter)
{
    return long_lookups_add(&OWNED(store)->long_lookups, keyspace, waiter);
}

void store_cancel_long_lookup(struct store *store, struct lookup_waiter *waiter)
{
    long_lookups_cancel(&OWNED(store)->long_lookups, waiter);
}

void store_exists(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                  uint32_t hold_ms, struct batch_results *results)
{
    query_exists(&up_to_date(store)->index, claims_begin_prefetch(&store->claims), keyspace, batch,
                 hold_ms, results);
}

void store_release(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                   struct batch_results *results)
{
    query_release(&OWNED(store)->index, keyspace, batch, results);
}

void store_stat(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                struct batch_results *results, info_fn *describe, void *context)
{
    query_stat(&up_to_date(store)->index, keyspace, batch, results, describe, context);
}

enum cairn_status store_list(struct store *store, struct keyspace *keyspace, uint64_t *cursor,
                             info_fn *describe, void *context, struct error *error)
{
    return query_list(&up_to_date(store)->index, keyspace, cursor, describe, context, error);
}

enum cairn_status store_list_boundaries(struct store *store, struct keyspace *keyspace,
                                        uint64_t *cursor, boundary_fn *describe, void *context,
                                        struct error *error)
{
    return query_list_boundaries(&up_to_date(store)->index, keyspace, cursor, describe, context,
                                 error);
}

enum cairn_status store_read_removals(struct store *store, struct keyspace *keyspace,
                                      struct removal_reading *reading, struct error *error)
{
    struct index *index = &OWNED(store)->index;
    struct feed_source source = {.feed = &keyspace->removal_feed,
                                 .tenant = keyspace->info.tenant,
                                 .layout = keyspace->layout};
    return removal_feed_read(&index->keyspaces.removal_feeds, source, config_now_ns(index->config),
                             reading, error);
}

bool store_await_removal(struct store *store, struct keyspace *keyspace, struct feed_waiter *waiter)
{
    return removal_feed_await(keyspace->removal_feed, &OWNED(store)->scheduler, waiter);
}

void store_cancel_await_removal(struct feed_waiter *waiter)
{
    scheduler_assert_thread(waiter->scheduler);
    removal_feed_cancel_await(waiter);
}

enum cairn_status store_list_pin_ends(struct store *store, struct keyspace *keyspace,
                                      struct slice hash, uint64_t *cursor, pin_end_fn *describe,
                                      void *context, struct error *error)
{
    return query_list_pin_ends(&OWNED(store)->index, keyspace, hash, cursor, describe, context,
                               error);
}

void store_delete(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                  struct batch_results *results)
{
    delete_batch(&OWNED(store)->disk, keyspace, batch, results);
}

enum cairn_status store_purge(struct store *store, struct keyspace *keyspace, struct scope scope,
                              struct flush_waiter *waiter, struct error *error)
{
    flush_waiter_reset(waiter);
    return purge_scope(&OWNED(store)->purger, keyspace, scope, waiter, error);
}

enum cairn_status store_purge_tenant(struct store *store, struct tenant *tenant,
                                     struct tenant_purge *purge, struct error *error)
{
    flush_waiter_reset(&purge->waiter);
    return tenant_purge_begin(&OWNED(store)->purger, tenant, purge, error);
}

enum cairn_status store_pin(struct store *store, struct keyspace *keyspace, struct scope scope,
                            bool is_pinned, struct flush_waiter *waiter, struct error *error)
{
    flush_waiter_reset(waiter);
    return pins_change(&OWNED(store)->jobs, keyspace, scope, is_pinned, waiter, error);
}

enum cairn_status store_set_pin(struct store *store, struct keyspace *keyspace,
                                const struct pin_request *request, struct cairn_named_pin *result,
                                struct flush_waiter *waiter, struct error *error)
{
    flush_waiter_reset(waiter);
    return named_pins_set(&OWNED(store)->jobs, keyspace, request, result, waiter, error);
}

enum cairn_status store_renew_pin(struct store *store, struct keyspace *keyspace,
                                  const struct pin_request *request, struct cairn_named_pin *result,
                                  struct flush_waiter *waiter, struct error *error)
{
    flush_waiter_reset(waiter);
    return named_pins_renew(&OWNED(store)->disk, keyspace, request, result, waiter, error);
}

enum cairn_status store_release_pin(struct store *store, struct keyspace *keyspace,
                                    const struct pin_request *request,
                                    struct cairn_named_pin *result, struct flush_waiter *waiter,
                                    struct error *error)
{
    flush_waiter_reset(waiter);
    return named_pins_release(&OWNED(store)->jobs, keyspace, request->name, result, waiter, error);
}

uint64_t store_find_pin(struct store *store, struct keyspace *keyspace, struct slice name,
                        named_pin_fn *describe, void *context)
{
    return named_pins_find(&OWNED(store)->index, keyspace, name, describe, context);
}

enum cairn_status store_list_pins(struct store *store, struct keyspace *keyspace, uint64_t *cursor,
                                  named_pin_fn *describe, void *context, struct error *error)
{
    return named_pins_list(&OWNED(store)->index, keyspace, cursor, describe, context, error);
}

void store_set_pin_quota(struct store *store, struct tenant *tenant, struct pin_quota quota)
{
    scheduler_assert_thread(&store->scheduler);
    tenant->info.has_pin_quota = true;
    tenant->info.pin_quota = quota;
}

void store_empty(struct store *store, const struct tenant *tenant, struct flush_waiter *waiter)
{
    bool has_memory = true;
    for (struct keyspace *keyspace = store_next_keyspace(store, NULL), *next; keyspace;
         keyspace = next) {
        next = store_next_keyspace(store, keyspace);
        if (tenant && keyspace->info.tenant != tenant)
            continue;
        has_memory &= purge_keyspace(&store->purger, keyspace, NULL);
        if (tenant)
            put_receipts_note_loss(store->disk.writes.receipts, keyspace);
    }
    if (!tenant)
        put_receipts_note_loss(store->disk.writes.receipts, NULL);
    store_await_commit(store, waiter);
    if (!has_memory)
        waiter->status = FAIL_NO_MEMORY(&waiter->error);
}

void store_flush(struct store *store, struct keyspace *keyspace, struct flush_waiter *waiter)
{
    flush_waiter_reset(waiter);
    flush_begin(&OWNED(store)->disk, keyspace, waiter);
}

void store_flush_receipts(struct store *store, struct keyspace *keyspace, struct slice receipts,
                          struct flush_waiter *waiter)
{
    store_flush(store, keyspace, waiter);
    waiter->receipts = receipts;
}

void store_flush_client(struct store *store, struct keyspace *keyspace, uint64_t client_id,
                        struct flush_waiter *waiter)
{
    store_flush(store, keyspace, waiter);
    const struct put_receipts *receipts = store->disk.writes.receipts;
    if (receipts && put_receipts_recall(receipts, keyspace, client_id, &waiter->recalled))
        waiter->receipts = (struct slice){(uint8_t *)&waiter->recalled, sizeof waiter->recalled};
}

void store_await_commit(struct store *store, struct flush_waiter *waiter)
{
    flush_waiter_reset(waiter);
    flush_await_commit(&OWNED(store)->disk, waiter);
}

void store_cancel_wait(struct store *store, struct flush_waiter *waiter)
{
    scheduler_assert_thread(&store->scheduler);
    if (waiter->job)
        keyspace_job_detach(waiter->job);
    else
        flush_cancel(&store->disk, waiter);
}

struct await *store_await(struct store *store, struct keyspace *keyspace,
                          const struct await_options *options)
{
    return awaits_add(&OWNED(store)->awaits, keyspace, options);
}

void store_cancel_await(struct await *await)
{
    awaits_cancel(await);
}

struct claim *store_claim(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                          const struct claim_options *options, struct batch_results *results)
{
    return (options->write ? puts_claim : gets_claim)(&up_to_date(store)->claims, keyspace, batch,
                                                      options, results);
}
