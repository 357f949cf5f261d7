/* The file of secrets and quotas (docs/security.md). */
#ifndef CAIRN_SERVER_CONFIG_AUTH_FILE_H
#define CAIRN_SERVER_CONFIG_AUTH_FILE_H

#include "base/vector.h"
#include "storage/types/named_pins.h"
#include "wire/auth.h"

/* Each may do all that those before it may. */
enum role { ROLE_NONE, ROLE_READ, ROLE_WRITE, ROLE_ADMIN, ROLE_OPERATOR };

struct secret {
    char name[AUTH_NAME_BYTES_MAX + 1];
    char tenant[AUTH_NAME_BYTES_MAX + 1]; /* "": the one that a server without secrets has */
    struct credential credential;
    enum role role;
    bool wants_mapping;
};

/* Even a read-only descriptor of the pool can be opened again for writing, so a reader gets none.
 */
static inline bool secret_may_map(const struct secret *secret)
{
    return secret->wants_mapping && secret->role >= ROLE_WRITE;
}

/* A [tenant NAME]. */
struct quota {
    char tenant[AUTH_NAME_BYTES_MAX + 1];
    uint64_t bytes;
    uint32_t max_age_s; /* 0: none */
    struct pin_quota pins;
    bool has_pin_bytes;
    bool has_pin_count;
    bool has_pin_duration;
};

/* All zeros is an empty one. */
struct auth_file {
    VECTOR(struct secret) secrets;
    VECTOR(struct quota) quotas;
};

/* Leaves the file empty after a failure. */
enum cairn_status auth_file_read(struct auth_file *file, const char *path, struct error *error);
void auth_file_free(struct auth_file *file);

/* NULL if there is none. */
const struct secret *auth_file_secret(const struct auth_file *file, uint64_t id);
bool auth_file_has_tenant(const struct auth_file *file, const char *tenant);
/* UINT64_MAX if there is none. */
uint64_t auth_file_quota(const struct auth_file *file, const char *tenant);

/* 0 if there is none. */
uint32_t auth_file_max_age_s(const struct auth_file *file, const char *tenant);

/* Takes the server's default for each limit that the tenant's section lacks. */
struct pin_quota auth_file_pin_quota(const struct auth_file *file, const char *tenant,
                                     struct pin_quota defaults);

const char *role_name(enum role role);

#endif
