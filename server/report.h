/* The server's descriptions of itself, as JSON for free(), or NULL without memory. */
#ifndef CAIRN_SERVER_REPORT_H
#define CAIRN_SERVER_REPORT_H

#include "server/access.h"
#include "server/server.h"

/* Only an admin sees what all tenants together do. */
char *report_status(const struct server *server, const struct access *access);
/* A page of the tenant's layouts. It moves the cursor, which is 0 at the start and at the end. */
char *report_layouts(const struct store *store, const struct tenant *tenant, uint64_t *cursor);

#endif
