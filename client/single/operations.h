/* The operations of `struct backend_ops` on one server. A cluster runs them on its members. */
#ifndef CAIRN_CLIENT_SINGLE_OPERATIONS_H
#define CAIRN_CLIENT_SINGLE_OPERATIONS_H

#include "client/single/server_client.h"

enum cairn_status server_lookup(struct call *call, const struct lookup_args *lookup);
enum cairn_status server_release_hold(struct call *call, struct cairn_cache *cache, uint64_t hold);
/* Takes the status of a delete, purge, pin or unpin. It makes a success CAIRN_INCOMPLETE unless the
 * address has proved to lead to one server. */
enum cairn_status confirm_removal(struct call *call, enum cairn_status status);
enum cairn_status server_query(struct call *call, const struct batch_args *query);
enum cairn_status server_transfer(struct call *call, struct transfer_args *args);
enum cairn_status server_flush(struct call *call, struct cairn_cache *cache);
enum cairn_status server_purge(struct call *call, struct cairn_cache *cache, uint64_t *deleted);
enum cairn_status server_purge_tenant(struct call *call, const struct report_args *purge);
enum cairn_status server_change_scope(struct call *call, const struct scope_args *change);
enum cairn_status server_change_pin(struct call *call, const struct pin_args *args);
enum cairn_status server_list(struct call *call, const struct list_args *list);
enum cairn_status server_read_removals(struct call *call, const struct removals_args *args);
enum cairn_status server_report(struct call *call, const struct report_args *report);
enum cairn_status server_members(struct call *call, char **json);
enum cairn_status server_explain_transport(struct call *call, const void *address,
                                           struct cairn_path *path);
enum cairn_status server_lock_pool(struct call *call);

/* Begins a round with the layout's receipts. */
enum cairn_status begin_receipt_round(struct call *call, const struct cairn_cache *cache,
                                      struct receipt_round *round);
/* A flush within such a round. If it fails for a loss, `has_lost` is set, and no later flush will
 * report that loss again. */
enum cairn_status server_flush_round(struct call *call, struct cairn_cache *cache,
                                     const struct receipt_round *round, bool *has_lost);
/* Reads on from the answer's cursor, and moves it. The caller frees the removals in any case. */
enum cairn_status server_read_feed(struct call *call, struct cairn_cache *cache,
                                   struct feed_answer *answer);
/* server_purge_tenant() with its report parsed, and the newest join that the server has heard of.
 */
enum cairn_status fetch_tenant_purge(struct call *call, const struct report_args *purge,
                                     json_t **layouts, uint64_t *newest_join);
/* A report, parsed. */
enum cairn_status fetch_json(struct call *call, const struct report_args *args, json_t **report);
/* Takes over the report, and hands its text to the caller if all went well. */
enum cairn_status deliver_json(struct call *call, enum cairn_status status, json_t *report,
                               char **json);
json_t *describe_addresses(const struct address *addresses, size_t count);

#endif
