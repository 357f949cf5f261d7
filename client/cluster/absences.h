/* The members that may hold objects and do not answer. A delete fails until they are forgotten. */
#ifndef CAIRN_CLIENT_CLUSTER_ABSENCES_H
#define CAIRN_CLIENT_CLUSTER_ABSENCES_H

#include "client/cluster/peers.h"

struct absence {
    uint64_t id; /* its id in placement, or its own if another server has taken its address */
    struct peer peer;
    const char *reason;
};

/* These follow comparison_ask_all(). */

/* Start the cursor at 0. False after the last. */
bool absences_next(const struct comparison *comparison, size_t *cursor, struct absence *absence);
/* A member without a disk has lost its objects if nobody, or another server, listens at its
 * address. A firewall can look like that too, so this marks such members as forgotten. */
enum cairn_status absences_forget_crashed(struct comparison *comparison);
/* Has the members that have answered record the forgotten ones, for all tenants. A member that is
 * absent now gets the marks from the first delete that succeeds. */
enum cairn_status absences_announce(struct comparison *comparison,
                                    const struct peer_list *forgotten, bool etcd_remembers);

#endif
