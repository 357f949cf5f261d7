/* The server's log: one line an event, on standard error. Safe on any thread. */
#ifndef CAIRN_SERVER_LOG_H
#define CAIRN_SERVER_LOG_H

#include "base/macros.h"

void log_info(const char *format, ...) PRINTF_LIKE(1);
/* Clients can cause warnings, so these are limited to a few a second. */
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

#endif
