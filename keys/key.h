/* A key's text form: NAME#FINGERPRINT@shard:S@group:G@HEX. */
#ifndef CAIRN_KEYS_KEY_H
#define CAIRN_KEYS_KEY_H

#include "keys/layout.h"

struct key {
    char name[LAYOUT_NAME_BYTES_MAX + 1];
    struct fingerprint fingerprint;
    uint32_t group;
    uint32_t shard;
    uint32_t hash_bytes;
    uint8_t hash[CAIRN_HASH_BYTES_MAX];
};

struct key_text {
    char text[512];
};

struct key_text key_format(const struct key *key);
enum cairn_status key_parse(struct key *key, const char *text, struct error *error);

#endif
