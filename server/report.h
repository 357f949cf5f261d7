/* The server's descriptions of itself, as JSON for free(), or NULL without memory. */
#ifndef CAIRN_SERVER_REPORT_H
#define CAIRN_SERVER_REPORT_H

#include "server/server.h"

char *report_status(const struct server *server);
/* A page of layouts. It moves the cursor, which is 0 at the start and at the end. */
char *report_layouts(const struct store *store, uint64_t *cursor);

#endif
