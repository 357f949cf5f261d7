/*
 * The members that a report lacks. A report goes ahead without those that fail, and never asks
 * those that are away. Its caller can learn of both through the option `missing_members`.
 */
#ifndef CAIRN_CLIENT_CLUSTER_MISSING_MEMBERS_H
#define CAIRN_CLIENT_CLUSTER_MISSING_MEMBERS_H

#include "client/cluster/fanout.h"

/* A call uses one of these, once, after its subrequests have run. */

/* Does nothing without the option. Only `with_away` does it ask the members who is away. */
enum cairn_status report_missing_members(const struct fanout *fanout, bool with_away);
/* For a `finding` that a missing member could disprove. It fails with CAIRN_INCOMPLETE then. */
enum cairn_status require_all_members(const struct fanout *fanout, const char *finding);

#endif
