/* The secrets, the token and the TLS files, as one reading of them. It is constant once it is
 * loaded. */
#ifndef CAIRN_SERVER_NET_CREDENTIALS_H
#define CAIRN_SERVER_NET_CREDENTIALS_H

#include "base/tls.h"
#include "server/config/auth_file.h"
#include "server/config/options.h"
#include "server/store/session.h"

/* All zeros has none of them. */
struct server_credentials {
    struct auth_file auth;
    struct tls_context *tls;
    struct credential metrics_token; /* an id of 0: there is none */
};

/* It blocks on the files. A failure leaves nothing to free. */
enum cairn_status credentials_load(struct server_credentials *credentials,
                                   const struct options *options, struct error *error);
/* A number that changes when one of the files is written, replaced, removed or made readable. */
uint64_t credentials_file_digest(const struct options *options);
void credentials_free(struct server_credentials *credentials);
/* Whether the caller's secret has gone, or has changed its rights. */
bool credentials_revoke(const struct server_credentials *credentials, const struct caller *caller);

#endif
