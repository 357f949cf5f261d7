/* The reply to ACTIVITY (docs/protocol.md). */
#ifndef CAIRN_SERVER_ACTIVITY_REPORT_H
#define CAIRN_SERVER_ACTIVITY_REPORT_H

#include "server/connection.h"

/* JSON for free(), or NULL without memory. Only an admin learns of other tenants. */
char *activity_report(const struct connection *asker);

#endif
