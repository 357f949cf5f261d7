/* A thread that keeps a client's view up to date. Calls wait for it only while there is no view. */
#ifndef CAIRN_CLIENT_CLUSTER_DISCOVERY_H
#define CAIRN_CLIENT_CLUSTER_DISCOVERY_H

#include "client/cluster/members.h"

/* After cairn_shutdown(). */
void discovery_stop(struct cluster *cluster);

/* Takes the view, which may have no members. It fails at once after a failed search. */
enum cairn_status discovery_take_view(struct call *call, struct view **view);
/* Waits for a search that starts after this call, and returns how it ended. */
enum cairn_status discovery_refresh(struct call *call);

#endif
