/* The secret that a client proves, and the authority that it trusts. */
#include "client/net/credentials.h"

#include "base/system.h"
#include "base/text.h"
#include "base/user_path.h"

#include <stdio.h>
#include <stdlib.h>

#define SECRET_FILE_BYTES_MAX 1024

/* Editors and shells put marks, quotes and line ends around it. */
static enum cairn_status take_secret(struct credentials *credentials, const char *text,
                                     size_t bytes, struct error *error)
{
    if (text_is_utf16(text, bytes))
        return FAIL(error, CAIRN_INVALID, TEXT_UTF16_REFUSAL);
    size_t mark_bytes = text_bom_bytes(text, bytes);
    bytes -= mark_bytes;
    const char *first = text_unwrap(text + mark_bytes, &bytes);
    return credential_from_secret(&credentials->credential,
                                  (struct slice){(const uint8_t *)first, bytes}, error);
}

static enum cairn_status read_secret(struct credentials *credentials, const char *given,
                                     struct error *error)
{
    char path[PATH_MAX];
    if (user_path_expand(given, path, error) != CAIRN_OK)
        return FAIL(error, CAIRN_INVALID, USER_PATH_REFUSAL);
    char text[SECRET_FILE_BYTES_MAX];
    FILE *file = fopen(path, "re");
    size_t bytes = file ? fread(text, 1, sizeof text, file) : 0;
    enum cairn_status status = file && !ferror(file) ? take_secret(credentials, text, bytes, error)
                                                     : FAIL(error, CAIRN_INVALID, "%m");
    if (file)
        fclose(file);
    explicit_bzero(text, sizeof text);
    return status;
}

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

enum cairn_status credentials_load(struct credentials *credentials,
                                   const struct cairn_config *config, bool needs_tls,
                                   struct error *error)
{
    const char *path =
        config->secret_file ? config->secret_file : environment_variable("CAIRN_SECRET_FILE");
    const char *secret = path ? NULL : environment_variable("CAIRN_SECRET");
    const char *authority =
        config->tls_ca_file ? config->tls_ca_file : environment_variable("CAIRN_TLS_CA_FILE");
    /* The path is left out, since a secret given in its place by mistake would show. */
    if (path && read_secret(credentials, path, error) != CAIRN_OK) {
        error_prefix(error, "%s", config->secret_file ? "the secret's file" : "CAIRN_SECRET_FILE");
        return CAIRN_INVALID;
    }
    if (secret && take_secret(credentials, secret, strlen(secret), error) != CAIRN_OK) {
        error_prefix(error, "CAIRN_SECRET");
        return CAIRN_INVALID;
    }
    if (config->tenant && take_tenant(credentials, config->tenant, error) != CAIRN_OK)
        return CAIRN_INVALID;
    return needs_tls ? load_authority(credentials, authority, error) : CAIRN_OK;
}

void credentials_clear(struct credentials *credentials)
{
    tls_context_free(credentials->tls);
    explicit_bzero(credentials, sizeof *credentials);
}
