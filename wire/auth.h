/* Proving a secret without showing it (docs/protocol.md). */
#ifndef CAIRN_WIRE_AUTH_H
#define CAIRN_WIRE_AUTH_H

#include "base/bytes.h"
#include "base/error.h"

#define SECRET_BYTES_MIN 16
#define SECRET_BYTES_MAX 128
#define AUTH_NAME_BYTES_MAX 40 /* of a secret or a tenant */

struct nonce {
    uint8_t bytes[32];
};

struct proof {
    uint8_t bytes[32];
};

/* What is kept of a secret. It is as good as the secret itself. */
struct credential {
    uint64_t id; /* tells the server which one is meant; never 0 */
    struct proof key;
};

/* The error never quotes the secret. */
enum cairn_status credential_from_secret(struct credential *credential, struct slice secret,
                                         struct error *error);

/* The same for a secret as editors and shells leave it, with marks, quotes and line ends. */
enum cairn_status credential_from_text(struct credential *credential, const char *text,
                                       size_t bytes, struct error *error);
enum cairn_status credential_from_file(struct credential *credential, const char *path,
                                       struct error *error);
/* In constant time. */
bool credentials_are_equal(const struct credential *one, const struct credential *other);

/* Checks the name of a secret or a tenant. The error does not quote it. */
enum cairn_status auth_name_check(struct slice name, struct error *error);

enum prover { PROVER_CLIENT, PROVER_SERVER };

/* False if the library fails. */
bool nonce_create(struct nonce *nonce);
bool proof_create(struct proof *proof, const struct credential *credential, enum prover prover,
                  const struct nonce *servers, const struct nonce *clients);
/* In constant time. */
bool proof_is_right(const struct proof *proof, const struct credential *credential,
                    enum prover prover, const struct nonce *servers, const struct nonce *clients);

#endif
