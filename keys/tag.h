/* Tags: what a server knows of a prompt's salt (docs/erasure.md). */
#ifndef CAIRN_KEYS_TAG_H
#define CAIRN_KEYS_TAG_H

#include "base/bytes.h"
#include "base/error.h"

static inline bool tag_is_of_salt(uint64_t tag)
{
    return tag > CAIRN_TAG_NO_SALT;
}

/* CAIRN_TAG_NO_SALT for an empty salt. */
enum cairn_status tag_from_salt(struct slice salt, uint64_t *tag, struct error *error);

#endif
