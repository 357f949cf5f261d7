/* A key's text form. It is parsed from the right, since a name may contain '@' and '#'. */
#include "keys/key.h"

#include "base/text.h"
#include "keys/chain.h"

#include <stdio.h>

struct key_text key_format(const struct key *key)
{
    char fingerprint[2 * CAIRN_FINGERPRINT_BYTES + 1];
    char hash[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(fingerprint, key->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES);
    hex_format(hash, key->hash, key->hash_bytes);
    struct key_text out;
    snprintf(out.text, sizeof out.text, "%s#%s@shard:%u@group:%u@%s", key->name, fingerprint,
             key->shard, key->group, hash);
    return out;
}

/* Cuts the text at its last separator and returns what followed, or "" without one. */
static const char *cut_last(char *text, char separator)
{
    char *at = strrchr(text, separator);
    if (!at)
        return "";
    *at = '\0';
    return at + 1;
}

static bool parse_labelled(const char *text, const char *label, uint32_t *value)
{
    uint64_t number;
    if (strncmp(text, label, strlen(label)) != 0 ||
        !number_parse(text + strlen(label), UINT32_MAX, &number))
        return false;
    *value = (uint32_t)number;
    return true;
}

/* Returns what is wrong, or NULL. */
static const char *parse_parts(struct key *key, char *text)
{
    const char *hash = cut_last(text, '@');
    key->hash_bytes = (uint32_t)strlen(hash) / 2;
    if (!hash_length_is_valid(key->hash_bytes) || !hex_parse(key->hash, hash, strlen(hash)))
        return "it must end in a hash of 8 to 64 bytes, in hex";
    if (!parse_labelled(cut_last(text, '@'), "group:", &key->group))
        return "@group:G must come before the hash";
    if (!parse_labelled(cut_last(text, '@'), "shard:", &key->shard))
        return "@shard:S must come before the group";
    const char *fingerprint = cut_last(text, '#');
    if (strlen(fingerprint) != 2 * sizeof key->fingerprint.bytes ||
        !hex_parse(key->fingerprint.bytes, fingerprint, strlen(fingerprint)))
        return "the fingerprint after # must have 32 hex digits";
    if (!*text || strlen(text) > LAYOUT_NAME_BYTES_MAX || !text_is_printable(text))
        return "it must start with a layout's name";
    memcpy(key->name, text, strlen(text) + 1);
    return NULL;
}

enum cairn_status key_parse(struct key *key, const char *text, struct error *error)
{
    *key = (struct key){0};
    struct key_text copy;
    bool fits = (size_t)snprintf(copy.text, sizeof copy.text, "%s", text) < sizeof copy.text;
    const char *fault = fits ? parse_parts(key, copy.text) : "it is too long";
    if (fault)
        return FAIL(error, CAIRN_INVALID,
                    "key \"%.250s\": %s (the form is NAME#FINGERPRINT@shard:S@group:G@HEX)", text,
                    fault);
    return CAIRN_OK;
}
