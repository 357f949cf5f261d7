/* Proving a secret without showing it. */
#include "wire/auth.h"

#include "base/text.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>

#define SECRET_FILE_BYTES_MAX 1024

static bool sign(struct proof *out, struct slice key, const void *message, size_t bytes)
{
    return HMAC(EVP_sha256(), key.data, (int)key.bytes, message, bytes, out->bytes, NULL) != NULL;
}

enum cairn_status credential_from_secret(struct credential *credential, struct slice secret,
                                         struct error *error)
{
    bool is_plain = secret.bytes >= SECRET_BYTES_MIN && secret.bytes <= SECRET_BYTES_MAX;
    for (size_t i = 0; is_plain && i < secret.bytes; i++)
        is_plain = secret.data[i] > ' ' && secret.data[i] <= '~';
    if (!is_plain)
        return FAIL(error, CAIRN_INVALID,
                    "a secret is %d to %d ASCII characters without spaces; make one with "
                    "`openssl rand -hex 32`",
                    SECRET_BYTES_MIN, SECRET_BYTES_MAX);
    struct proof id;
    if (!sign(&id, secret, "cairn id", 8) || !sign(&credential->key, secret, "cairn key", 9))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "OpenSSL cannot compute HMAC-SHA256");
    memcpy(&credential->id, &id, sizeof credential->id);
    credential->id |= 1;
    return CAIRN_OK;
}

enum cairn_status credential_from_text(struct credential *credential, const char *text,
                                       size_t bytes, struct error *error)
{
    if (text_is_utf16(text, bytes))
        return FAIL(error, CAIRN_INVALID, TEXT_UTF16_REFUSAL);
    size_t mark_bytes = text_bom_bytes(text, bytes);
    bytes -= mark_bytes;
    const char *first = text_unwrap(text + mark_bytes, &bytes);
    return credential_from_secret(credential, (struct slice){(const uint8_t *)first, bytes}, error);
}

enum cairn_status credential_from_file(struct credential *credential, const char *path,
                                       struct error *error)
{
    char text[SECRET_FILE_BYTES_MAX];
    FILE *file = fopen(path, "re");
    size_t bytes = file ? fread(text, 1, sizeof text, file) : 0;
    enum cairn_status status = file && !ferror(file)
                                   ? credential_from_text(credential, text, bytes, error)
                                   : FAIL(error, CAIRN_INVALID, "%m");
    if (file)
        fclose(file);
    explicit_bzero(text, sizeof text);
    return status;
}

bool credentials_are_equal(const struct credential *one, const struct credential *other)
{
    return CRYPTO_memcmp(&one->key, &other->key, sizeof one->key) == 0;
}

enum cairn_status auth_name_check(struct slice name, struct error *error)
{
    bool is_valid = name.bytes > 0 && name.bytes <= AUTH_NAME_BYTES_MAX;
    for (size_t i = 0; is_valid && i < name.bytes; i++)
        is_valid = name.data[i] != '\0' && strchr(TEXT_LETTERS TEXT_DIGITS "._-", name.data[i]);
    return is_valid ? CAIRN_OK
                    : FAIL(error, CAIRN_INVALID, "a name is 1 to %d letters, digits, dots, - or _",
                           AUTH_NAME_BYTES_MAX);
}

bool nonce_create(struct nonce *nonce)
{
    return RAND_bytes(nonce->bytes, sizeof nonce->bytes) == 1;
}

bool proof_create(struct proof *proof, const struct credential *credential, enum prover prover,
                  const struct nonce *servers, const struct nonce *clients)
{
    struct {
        uint8_t prover;
        struct nonce nonces[2];
    } message = {.prover = prover == PROVER_CLIENT ? 'C' : 'S', .nonces = {*servers, *clients}};
    return sign(proof, (struct slice){credential->key.bytes, sizeof credential->key}, &message,
                sizeof message);
}

bool proof_is_right(const struct proof *proof, const struct credential *credential,
                    enum prover prover, const struct nonce *servers, const struct nonce *clients)
{
    struct proof right;
    return proof_create(&right, credential, prover, servers, clients) &&
           CRYPTO_memcmp(proof, &right, sizeof right) == 0;
}
