/* The secret that a client proves, its name, the tenant that it acts for, and whom it trusts for
 * tls://. */
#ifndef CAIRN_CLIENT_NET_CREDENTIALS_H
#define CAIRN_CLIENT_NET_CREDENTIALS_H

#include "base/names.h"
#include "base/tls.h"
#include "client/net/client_secret.h"

struct credentials {
    struct client_secret secret;
    char tenant[AUTH_NAME_BYTES_MAX + 1]; /* "": the secret's own */
    char name[CLIENT_NAME_BYTES_MAX + 1];
    struct tls_context *tls; /* NULL unless the address is tls:// */
};

enum cairn_status credentials_load(struct credentials *credentials,
                                   const struct cairn_config *config, const char *working_directory,
                                   bool needs_tls, struct error *error);
void credentials_clear(struct credentials *credentials);

#endif
