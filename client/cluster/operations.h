/* The operations of `struct backend_ops` on a cluster. */
#ifndef CAIRN_CLIENT_CLUSTER_OPERATIONS_H
#define CAIRN_CLIENT_CLUSTER_OPERATIONS_H

#include "client/cluster/fanout.h"

enum cairn_status cluster_lookup(struct call *call, const struct lookup_args *lookup);
enum cairn_status cluster_release_hold(struct call *call, struct cairn_cache *cache, uint64_t hold);
enum cairn_status cluster_query(struct call *call, const struct batch_args *query);
enum cairn_status cluster_flush(struct call *call, struct cairn_cache *cache);
enum cairn_status cluster_purge(struct call *call, struct cairn_cache *cache, uint64_t *deleted);
enum cairn_status cluster_purge_tenant(struct call *call, const struct report_args *purge);
enum cairn_status cluster_change_scope(struct call *call, const struct scope_args *change);
enum cairn_status cluster_change_pin(struct call *call, const struct pin_args *args);
enum cairn_status cluster_list(struct call *call, const struct list_args *list);
enum cairn_status cluster_read_removals(struct call *call, const struct removals_args *args);
enum cairn_status cluster_report(struct call *call, const struct report_args *report);
enum cairn_status cluster_members(struct call *call, char **json);
enum cairn_status cluster_forget_member(struct call *call, const char *text);
enum cairn_status cluster_await(struct client_await *await);

/* The deletes of cluster_query(). */
enum cairn_status cluster_delete(struct call *call, const struct batch_args *request);
/* The two kinds of transfer. Each takes a fanout without subrequests. */
enum cairn_status cluster_get(struct fanout *fanout, struct transfer_args *args);
enum cairn_status cluster_put(struct fanout *fanout, struct transfer_args *args);

#endif
