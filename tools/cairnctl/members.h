/* What the other commands need of a cluster's members. */
#ifndef CAIRN_TOOLS_CAIRNCTL_MEMBERS_H
#define CAIRN_TOOLS_CAIRNCTL_MEMBERS_H

#include "tools/common/cli.h"

/* Says on standard error if a report on a cluster leaves servers out. */
void members_warn_of_absent(struct invocation *run);

#endif
