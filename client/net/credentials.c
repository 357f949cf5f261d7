/* The secret that a client proves, and the authority that it trusts. */
#include "client/net/credentials.h"

#include "base/system.h"
#include "base/user_path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

static enum cairn_status load_authority(struct credentials *credentials, const char *given,
                                        struct error *error)
{
    char path[PATH_MAX];
    if (!given || user_path_expand(given, path, error) == CAIRN_OK)
        return tls_client_context(given ? path : NULL, &credentials->tls, error);
    error_prefix(error, "load the TLS authority %s", given);
    return CAIRN_INVALID;
}

static enum cairn_status take_tenant(struct credentials *credentials, const char *name,
                                     struct error *error)
{
    if (auth_name_check((struct slice){(const uint8_t *)name, strlen(name)}, error) != CAIRN_OK) {
        error_prefix(error, "the tenant");
        return CAIRN_INVALID;
    }
    snprintf(credentials->tenant, sizeof credentials->tenant, "%s", name);
    return CAIRN_OK;
}

static enum cairn_status take_name(struct credentials *credentials, const char *option,
                                   struct error *error)
{
    const char *given = option ? option : environment_variable("CAIRN_CLIENT_NAME");
    struct utsname host = {0};
    char usual[sizeof "123456789012345@" + sizeof host.nodename];
    uname(&host);
    snprintf(usual, sizeof usual, "%.15s@%s", program_invocation_short_name, host.nodename);
    const char *name = given ? given : usual;
    client_name_copy(credentials->name, (struct slice){(const uint8_t *)name, strlen(name)});
    if (given && (!*given || strcmp(credentials->name, given) != 0))
        return FAIL(error, CAIRN_INVALID, "%s must have 1 to %d ASCII characters, and no spaces",
                    option ? "the client's name" : "CAIRN_CLIENT_NAME", CLIENT_NAME_BYTES_MAX);
    return CAIRN_OK;
}

enum cairn_status credentials_load(struct credentials *credentials,
                                   const struct cairn_config *config, const char *working_directory,
                                   bool needs_tls, struct error *error)
{
    const char *path =
        config->secret_file ? config->secret_file : environment_variable("CAIRN_SECRET_FILE");
    const char *secret = path ? NULL : environment_variable("CAIRN_SECRET");
    const char *authority =
        config->tls_ca_file ? config->tls_ca_file : environment_variable("CAIRN_TLS_CA_FILE");
    client_secret_init(&credentials->secret);
    struct credential *credential = &credentials->secret.newest.credential;
    /* The path is left out, since a secret given in its place by mistake would show. */
    if (path &&
        client_secret_load(&credentials->secret, path, working_directory, error) != CAIRN_OK) {
        error_prefix(error, "%s", config->secret_file ? "the secret's file" : "CAIRN_SECRET_FILE");
        return CAIRN_INVALID;
    }
    if (secret && credential_from_text(credential, secret, strlen(secret), error) != CAIRN_OK) {
        error_prefix(error, "CAIRN_SECRET");
        return CAIRN_INVALID;
    }
    if (config->tenant && take_tenant(credentials, config->tenant, error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (take_name(credentials, config->name, error) != CAIRN_OK)
        return CAIRN_INVALID;
    return needs_tls ? load_authority(credentials, authority, error) : CAIRN_OK;
}

void credentials_clear(struct credentials *credentials)
{
    tls_context_free(credentials->tls);
    explicit_bzero(credentials, sizeof *credentials);
}
