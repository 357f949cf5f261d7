/* The routes of --http. They change nothing, and never take a client's secret. */
#ifndef CAIRN_SERVER_OBSERVE_HTTP_H
#define CAIRN_SERVER_OBSERVE_HTTP_H

#include "server/observe/health.h"

struct http;

/* On the supervisor's loop, before its thread starts. Close `*http` even if this fails. */
enum cairn_status http_open(struct loop *loop, struct health *health, const struct options *options,
                            struct http **http, struct error *error);
/* After that thread has ended. Does nothing for NULL. */
void http_close(struct http *http);

#endif
