/* The secret that a client proves, and the file that may replace it. */
#include "client/net/client_secret.h"

#include "base/user_path.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

void client_secret_init(struct client_secret *secret)
{
    *secret = (struct client_secret){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

enum cairn_status client_secret_load(struct client_secret *secret, const char *given_path,
                                     const char *working_directory, struct error *error)
{
    char *path = secret->path;
    if (user_path_expand(given_path, path, error) != CAIRN_OK)
        return FAIL(error, CAIRN_INVALID, USER_PATH_REFUSAL);
    enum cairn_status status = credential_from_file(&secret->newest.credential, path, error);
    struct stat file = {0};
    stat(path, &file);
    secret->owner = file.st_uid;
    /* A pipe gives its bytes once. */
    if (!S_ISREG(file.st_mode) ||
        user_path_anchor(path, working_directory, &(struct error){{0}}) != CAIRN_OK)
        *path = '\0';
    return status;
}

static void replace_newest(struct client_secret *secret, const struct credential *credential)
{
    struct known_secret *previous = &secret->previous;
    bool was_accepted = previous->credential.id == credential->id && previous->was_accepted;
    /* One that no server has taken, such as a half-written file's, displaces none that works. */
    if (secret->newest.was_accepted || previous->credential.id == 0)
        *previous = secret->newest;
    secret->newest = (struct known_secret){.credential = *credential, .was_accepted = was_accepted};
}

/* A path such as /dev/fd/5 may by now name a pipe of the program's own, and one in /tmp the file of
 * a stranger, whose server the client would then trust. */
static enum cairn_status read_again(const struct client_secret *secret,
                                    struct credential *credential, struct error *error)
{
    struct stat file;
    if (stat(secret->path, &file) != 0)
        return FAIL(error, CAIRN_INVALID, "%m");
    if (!S_ISREG(file.st_mode))
        return FAIL(error, CAIRN_INVALID, "it is not a regular file");
    if (file.st_uid != secret->owner && file.st_uid != geteuid() && file.st_uid != 0)
        return FAIL(error, CAIRN_INVALID, "it has passed to another user, with the id %u",
                    file.st_uid);
    return credential_from_file(credential, secret->path, error);
}

enum cairn_status client_secret_newest(struct client_secret *secret, struct credential *credential,
                                       struct error *error)
{
    bool has_file = *secret->path != '\0';
    enum cairn_status status = has_file ? read_again(secret, credential, error) : CAIRN_OK;
    pthread_mutex_lock(&secret->mutex);
    if (has_file && status == CAIRN_OK && credential->id != secret->newest.credential.id)
        replace_newest(secret, credential);
    *credential = secret->newest.credential;
    pthread_mutex_unlock(&secret->mutex);
    return status;
}

bool client_secret_other(struct client_secret *secret, uint64_t refused_id,
                         struct credential *credential)
{
    pthread_mutex_lock(&secret->mutex);
    bool is_previous = secret->previous.credential.id == refused_id;
    *credential = (is_previous ? &secret->newest : &secret->previous)->credential;
    pthread_mutex_unlock(&secret->mutex);
    return credential->id != 0 && credential->id != refused_id;
}

/* The client's holds, receipts and other connections are its tenant's, and so are the prompts that
 * its program goes on storing. */
static enum cairn_status check_tenant(const struct client_secret *secret, const char *tenant,
                                      struct error *error)
{
    if (!*tenant || !*secret->tenant)
        return FAIL(error, CAIRN_DENIED,
                    "the secret's file has changed, and a server of release 0.1 does not say "
                    "whether the tenant is the same; restart this program to use the new secret");
    if (strcmp(tenant, secret->tenant) != 0)
        return FAIL(error, CAIRN_DENIED,
                    "the secret's file now has a secret of the tenant %s, but this client works "
                    "for %s; restart this program to change its tenant",
                    tenant, secret->tenant);
    return CAIRN_OK;
}

enum cairn_status client_secret_accept(struct client_secret *secret, uint64_t id,
                                       struct slice tenant, struct error *error)
{
    char name[sizeof secret->tenant] = "";
    if (auth_name_check(tenant, &(struct error){{0}}) == CAIRN_OK)
        memcpy(name, tenant.data, tenant.bytes);
    pthread_mutex_lock(&secret->mutex);
    /* The file may have changed again during the handshake. */
    struct known_secret displaced = {0};
    struct known_secret *known = secret->newest.credential.id == id     ? &secret->newest
                                 : secret->previous.credential.id == id ? &secret->previous
                                                                        : &displaced;
    enum cairn_status status = secret->has_connected && !known->was_accepted
                                   ? check_tenant(secret, name, error)
                                   : CAIRN_OK;
    if (status == CAIRN_OK)
        known->was_accepted = secret->has_connected = true;
    if (status == CAIRN_OK && *name)
        memcpy(secret->tenant, name, sizeof name);
    pthread_mutex_unlock(&secret->mutex);
    return status;
}
