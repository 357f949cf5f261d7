/*
 * Tags from salts. Stored objects depend on this, so it never changes:
 *
 *   tag = the first 8 bytes of SHA-256("cairn tag 1" || salt), big-endian, and at least 2
 */
#include "keys/tag.h"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

/* Differs from a chain's, so that a tag does not give away the root of its salt's chains. */
static const char DOMAIN[] = "cairn tag 1";

enum cairn_status tag_from_salt(struct slice salt, uint64_t *tag, struct error *error)
{
    *tag = CAIRN_TAG_NO_SALT;
    if (salt.bytes == 0)
        return CAIRN_OK;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    EVP_MD_CTX *sha256 = EVP_MD_CTX_new();
    bool is_hashed = sha256 && EVP_DigestInit_ex2(sha256, EVP_sha256(), NULL) &&
                     EVP_DigestUpdate(sha256, DOMAIN, strlen(DOMAIN)) &&
                     EVP_DigestUpdate(sha256, salt.data, salt.bytes) &&
                     EVP_DigestFinal_ex(sha256, digest, NULL);
    EVP_MD_CTX_free(sha256);
    if (!is_hashed) {
        *tag = CAIRN_TAG_NONE;
        return FAIL_NO_MEMORY(error);
    }
    memcpy(tag, digest, sizeof *tag);
    *tag = MAX(be64toh(*tag), CAIRN_TAG_NO_SALT + 1);
    return CAIRN_OK;
}
