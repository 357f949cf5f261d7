/*
 * The store: the index, both tiers and all that moves between them.
 *
 * The *store thread* is the first that calls store_run(). From then on every call but
 * store_has_jobs() and store_destroy() asserts that it comes from that thread. The store never
 * blocks its thread after store_create(), and callbacks run only inside store_run().
 */
#ifndef CAIRN_STORAGE_STORE_H
#define CAIRN_STORAGE_STORE_H

#include "storage/types/claim.h"
#include "storage/types/config.h"
#include "storage/types/flush_waiter.h"
#include "storage/types/lookup.h"
#include "storage/types/removal_reading.h"
#include "storage/types/requests.h"
#include "storage/types/stats.h"
#include "storage/types/tenancy.h"
#include "storage/types/tenant_purge.h"

struct store;

/* Recovers what the disk has. */
enum cairn_status store_create(const struct store_config *config, struct store **store,
                               struct error *error);
/* Claims and waiters must be gone, and store_has_jobs() false. */
void store_destroy(struct store *store);
bool store_has_jobs(const struct store *store);

/*
 * Takes one turn: does what has become possible, and gives the resumable jobs one budget of work.
 * Call it after any other call or finished job, and at the time that it returns. That time is the
 * present while a resumable job remains.
 */
uint64_t store_run(struct store *store);
/* Makes the caller the store thread. The one before must have let go, through a lock or a join. */
void store_take_thread(struct store *store);

/* Counts publications and deletes. A put that began at this number is voided by later deletes. */
uint64_t store_sequence(const struct store *store);

/* ---- Tenants. Each has its own layouts, and lasts as long as the store. ---- */

/* Finds or creates it. The empty name is that of a store without tenants, and never fails. */
struct tenant *store_tenant(struct store *store, struct slice name);
/* The same for a name that may be misspelt: reports leave a new tenant out while it has no layout.
 * NULL if it is new and there are TENANTS_MAX. */
struct tenant *store_unlisted_tenant(struct store *store, struct slice name);
/* NULL gives the first, and follows the last. */
struct tenant *store_next_tenant(const struct store *store, const struct tenant *tenant);
/* A put beyond the quota evicts the tenant's own objects. */
void store_set_quota(struct store *store, struct tenant *tenant, uint64_t bytes);
/* 0 leaves only the store's. The one that a tenant had in an earlier run is in its info, but counts
 * only once it is set again. */
void store_set_max_age(struct store *store, struct tenant *tenant, uint32_t max_age_s);

/* ---- Layouts. A keyspace stays valid until the next open or purge. A NULL tenant is "". ---- */

/* At a limit of layouts, it evicts the tenant's least recently used one that has no pins. */
enum cairn_status store_open(struct store *store, struct opening *opening,
                             struct keyspace **keyspace, struct error *error);
/* For tools and tests: parses the layout on the caller's thread, and opens it as a writer. */
enum cairn_status store_open_text(struct store *store, struct tenant *tenant,
                                  struct slice layout_json, const struct cairn_shard_size *sizes,
                                  size_t size_count, struct keyspace **keyspace,
                                  struct error *error);
/* Makes the keyspace its tenant's most recently used. */
void store_note_use(struct store *store, struct keyspace *keyspace);
struct keyspace *store_find(const struct store *store, const struct tenant *tenant,
                            const struct fingerprint *fingerprint);

/* In the order of their ids: NULL gives the first, and follows the last. */
struct keyspace *store_next_keyspace(const struct store *store, const struct keyspace *keyspace);

/* ---- Questions that are answered at once ---- */

/* With `hold_ms` it holds the hit's objects and starts to read those on disk. Without
 * `links_nothing` the chain links the objects that were put by bare key. */
enum cairn_status store_lookup(struct store *store, struct keyspace *keyspace,
                               const struct survey_question *question, struct lookup *lookup,
                               struct error *error);
void store_release_hold(struct store *store, struct keyspace *keyspace, uint64_t hold);

/* A lookup that is one of several in a cluster: it does not count as a use for eviction, is not
 * counted, and reads nothing from the disk. */
enum cairn_status store_survey(struct store *store, struct keyspace *keyspace,
                               const struct survey_question *question, struct lookup *lookup,
                               struct known_prefix *known_prefix, struct error *error);

/* Does either of the two over several turns, if the store knows so much of the chain that they
 * would stall others. False if not: the caller then asks at once. The hit is whole at `done`. */
bool store_begin_long_lookup(struct store *store, struct keyspace *keyspace,
                             struct lookup_waiter *waiter);
/* Only before `done`, which then does not run. */
void store_cancel_long_lookup(struct store *store, struct lookup_waiter *waiter);

void store_exists(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                  uint32_t hold_ms, struct batch_results *results);
void store_release(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                   struct batch_results *results);
/* Describes the entries that are present, in order. */
void store_stat(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                struct batch_results *results, info_fn *describe, void *context);
/* Describes a page of objects, and moves the cursor, which is 0 at the start and at the end. */
enum cairn_status store_list(struct store *store, struct keyspace *keyspace, uint64_t *cursor,
                             info_fn *describe, void *context, struct error *error);

/* The same for the nodes of the tree, with objects or without. */
enum cairn_status store_list_boundaries(struct store *store, struct keyspace *keyspace,
                                        uint64_t *cursor, boundary_fn *describe, void *context,
                                        struct error *error);

/* Gives the next page of the keyspace's feed of removals, which it starts if there is none. */
enum cairn_status store_read_removals(struct store *store, struct keyspace *keyspace,
                                      struct removal_reading *reading, struct error *error);
/* `done` runs once a read at the waiter's position would tell something, unless the wait is
 * cancelled first. False if a read would do so now: there is no wait then. */
bool store_await_removal(struct store *store, struct keyspace *keyspace,
                         struct feed_waiter *waiter);
void store_cancel_await_removal(struct feed_waiter *waiter);

/* The same for the ends of pins (disk/pin_ends.h), or for those at `hash` if that is not empty. */
enum cairn_status store_list_pin_ends(struct store *store, struct keyspace *keyspace,
                                      struct slice hash, uint64_t *cursor, pin_end_fn *describe,
                                      void *context, struct error *error);

/* It is durable after store_await_commit(). */
void store_delete(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                  struct batch_results *results);

/*
 * ---- Purges and pins. Each is a job, which a cancelled wait does not stop. ----
 *
 * After CAIRN_OK the waiter is done once the change is durable, and has the outcome and the tally.
 * The jobs of one keyspace run in the order of the calls.
 */

/*
 * Voids all puts of the keyspace so far, since any may build on what it deletes. A whole layout is
 * empty at once, and has a new keyspace; the waiter has the tally at once too. A subtree is gone
 * when the waiter's `applied` runs, or gives CAIRN_INVALID if the tree cannot show it.
 */
enum cairn_status store_purge(struct store *store, struct keyspace *keyspace, struct scope scope,
                              struct flush_waiter *waiter, struct error *error);
/* Covers the layouts that the tenant has now, and voids its puts so far that it would have deleted.
 * The waiter's `applied` may run within this call. */
enum cairn_status store_purge_tenant(struct store *store, struct tenant *tenant,
                                     struct tenant_purge *purge, struct error *error);
/* Pins all or nothing. Without `is_pinned` it unpins (disk/pin_ends.h). */
enum cairn_status store_pin(struct store *store, struct keyspace *keyspace, struct scope scope,
                            bool is_pinned, struct flush_waiter *waiter, struct error *error);
/* Purges all layouts of the tenant, or for NULL of the store, though no client asked for a delete:
 * all their puts so far count as lost. The waiter is done once that is durable. */
void store_empty(struct store *store, const struct tenant *tenant, struct flush_waiter *waiter);

/*
 * ---- Named pins (docs/pins.md) ----
 *
 * After CAIRN_OK the waiter is done once the change is durable. If its status is then CAIRN_OK,
 * `result`, which must last as long, describes the pin.
 */

enum cairn_status store_set_pin(struct store *store, struct keyspace *keyspace,
                                const struct pin_request *request, struct cairn_named_pin *result,
                                struct flush_waiter *waiter, struct error *error);
enum cairn_status store_renew_pin(struct store *store, struct keyspace *keyspace,
                                  const struct pin_request *request, struct cairn_named_pin *result,
                                  struct flush_waiter *waiter, struct error *error);
enum cairn_status store_release_pin(struct store *store, struct keyspace *keyspace,
                                    const struct pin_request *request,
                                    struct cairn_named_pin *result, struct flush_waiter *waiter,
                                    struct error *error);
/* Describes the pin of that name, if there is one. Returns the name's fence, which changes with
 * each request to set, renew or release it, even one that finds no pin. */
uint64_t store_find_pin(struct store *store, struct keyspace *keyspace, struct slice name,
                        named_pin_fn *describe, void *context);
/* Like store_list(). */
enum cairn_status store_list_pins(struct store *store, struct keyspace *keyspace, uint64_t *cursor,
                                  named_pin_fn *describe, void *context, struct error *error);
void store_set_pin_quota(struct store *store, struct tenant *tenant, struct pin_quota quota);

/* ---- Durability ---- */

/* Waits until all that the keyspace has stored is durable; with NULL, all that the store has. */
void store_flush(struct store *store, struct keyspace *keyspace, struct flush_waiter *waiter);
/* Likewise, and then fails if a put of one of the receipts was lost. They must outlive the wait. */
void store_flush_receipts(struct store *store, struct keyspace *keyspace, struct slice receipts,
                          struct flush_waiter *waiter);
/* For a client that keeps no receipts: the store recalls its puts of this run. */
void store_flush_client(struct store *store, struct keyspace *keyspace, uint64_t client_id,
                        struct flush_waiter *waiter);
/* Waits until all deletes so far are durable. Succeeds without a disk tier. */
void store_await_commit(struct store *store, struct flush_waiter *waiter);
void store_cancel_wait(struct store *store, struct flush_waiter *waiter);

/* ---- Awaits: waiting for what is not stored yet ---- */

struct await;

/* `done` runs once, with the await already freed, unless it is cancelled. It holds and links
 * nothing, and does not count as a use for eviction. NULL without memory. */
struct await *store_await(struct store *store, struct keyspace *keyspace,
                          const struct await_options *options);
void store_cancel_await(struct await *await);

/* ---- Claims: the right to copy objects out of the pool, or into it ---- */

/*
 * `ready` runs once, unless the claim is dropped first. Each entry then has its final status, or
 * CAIRN_PENDING if it is granted, or CAIRN_AGAIN if it needs another claim; at least one has not.
 * The results must outlive the claim, and the batch must last until `ready`. NULL without memory.
 */
struct claim *store_claim(struct store *store, struct keyspace *keyspace, const struct batch *batch,
                          const struct claim_options *options, struct batch_results *results);

/* ---- Statistics ---- */

struct store_stats store_stats(const struct store *store);
bool store_disk_is_failing(const struct store *store);

/* For the reports and offline tools of storage/, which read the index directly. */
struct index *store_index(const struct store *store);
struct scheduler *store_scheduler(struct store *store);

#endif
