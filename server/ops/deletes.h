/* What the operations that delete have in common. */
#ifndef CAIRN_SERVER_OPS_DELETES_H
#define CAIRN_SERVER_OPS_DELETES_H

#include "server/store/session.h"

/* Logs who has asked for a purge, and then `what` it has deleted. */
void log_purge_by(const struct caller *caller, const char *what);

#endif
