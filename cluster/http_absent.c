/* For a build without libcurl's header. */
#include "cluster/http.h"

static enum cairn_status refuse(struct error *error)
{
    return FAIL(error, CAIRN_UNSUPPORTED,
                "this build has no etcd support: install libcurl4-openssl-dev and build it again");
}

enum cairn_status http_open(const struct http_files *files, struct interrupter interrupter,
                            struct http **http, struct error *error)
{
    (void)files, (void)interrupter;
    *http = NULL;
    return refuse(error);
}

void http_close(struct http *http)
{
    (void)http;
}

enum cairn_status http_post(struct http *http, struct http_exchange *exchange, struct error *error)
{
    (void)http, (void)exchange;
    return refuse(error);
}
