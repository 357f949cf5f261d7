/* Reads the secrets and the TLS files. */
#include "server/net/credentials.h"

#include "base/xxh3.h"
#include "server/log.h"

#include <sys/stat.h>

static void warn_if_readable(const char *path)
{
    struct stat file;
    if (path && stat(path, &file) == 0 && (file.st_mode & S_IROTH))
        log_warning("every user can read %s; close it with chmod o-r", path);
}

static void warn_of_readers_mappings(const struct auth_file *auth)
{
    VECTOR_FOREACH (secret, &auth->secrets) {
        if (secret->wants_mapping && !secret_may_map(secret))
            log_warning("[secret %s] has the role read, so it gets no mapping, with which it could "
                        "write; remove its line \"mapping = yes\"",
                        secret->name);
    }
}

/* A scrape sends the token in the clear, so it must not also open the data. */
static enum cairn_status load_token(struct server_credentials *credentials, const char *path,
                                    struct error *error)
{
    enum cairn_status status = credential_from_file(&credentials->metrics_token, path, error);
    const struct secret *twin =
        status == CAIRN_OK ? auth_file_secret(&credentials->auth, credentials->metrics_token.id)
                           : NULL;
    if (twin)
        status = FAIL(error, CAIRN_INVALID,
                      "the token is also [secret %s], which every scrape would reveal; make a new "
                      "one with `openssl rand -hex 32`",
                      twin->name);
    /* The path is left out, since a token given in its place by mistake would show. */
    if (status != CAIRN_OK)
        error_prefix(error, "--metrics-token-file");
    return status;
}

enum cairn_status credentials_load(struct server_credentials *credentials,
                                   const struct options *options, struct error *error)
{
    *credentials = (struct server_credentials){0};
    enum cairn_status status = options->auth_path
                                   ? auth_file_read(&credentials->auth, options->auth_path, error)
                                   : CAIRN_OK;
    if (status == CAIRN_OK && options->tls_certificate_path)
        status = tls_server_context(options->tls_certificate_path, options->tls_key_path,
                                    &credentials->tls, error);
    if (status == CAIRN_OK && options->metrics_token_path)
        status = load_token(credentials, options->metrics_token_path, error);
    if (status != CAIRN_OK) {
        credentials_free(credentials);
        return status;
    }
    warn_of_readers_mappings(&credentials->auth);
    warn_if_readable(options->auth_path);
    warn_if_readable(options->tls_key_path);
    warn_if_readable(options->metrics_token_path);
    return CAIRN_OK;
}

uint64_t credentials_file_digest(const struct options *options)
{
    const char *paths[] = {options->auth_path, options->tls_certificate_path, options->tls_key_path,
                           options->metrics_token_path};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat file;
        if (!paths[i] || stat(paths[i], &file) != 0)
            continue;
        const uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size,
                                  (uint64_t)file.st_ctim.tv_sec, (uint64_t)file.st_ctim.tv_nsec};
        digest = XXH3_64bits_withSeed(facts, sizeof facts, digest);
    }
    return digest;
}

void credentials_free(struct server_credentials *credentials)
{
    auth_file_free(&credentials->auth);
    tls_context_free(credentials->tls);
    credentials->tls = NULL;
}

bool credentials_revoke(const struct server_credentials *credentials, const struct caller *caller)
{
    const struct secret *secret = auth_file_secret(&credentials->auth, caller->secret_id);
    bool has_chosen_tenant = caller->role == ROLE_OPERATOR && caller->names_tenant;
    bool still_holds = secret && secret->role == caller->role &&
                       secret_may_map(secret) == caller->may_map &&
                       (has_chosen_tenant || strcmp(secret->tenant, caller->tenant_name) == 0);
    return caller->secret_id != 0 && !still_holds;
}
