/* The objects that one request names, and why one of them is refused. */
#ifndef CAIRN_KEYS_BATCH_H
#define CAIRN_KEYS_BATCH_H

#include "keys/chain.h"
#include "keys/layout.h"

#define BATCH_OBJECTS_MAX 16384

struct batch_entry {
    uint32_t group;
    uint32_t shard;
    uint32_t end_token;    /* with a chain */
    uint32_t packed_bytes; /* of a put: what the object is packed to; 0: it is stored plain */
    struct slice hash;     /* without a chain */
    uint64_t bytes;        /* the buffer's, for gets and puts */
};

struct batch {
    bool chained;
    struct cairn_chain chain;
    uint32_t count;
    struct batch_entry *entries;
    bool links_nothing; /* the server does not trust this chain to shape the prefix tree */
    /* From chain_digests_create(), or NULL. They spare the store a walk of the whole chain. */
    uint64_t *chain_digests;
    uint32_t prompt_hashes; /* of a put, if `chain` is only the start of the caller's; or 0 */
    /* Of a put: struct cairn_origin, unaligned. None, one for all entries, or one for each. */
    struct slice origins;
};

static inline struct cairn_origin batch_origin(const struct batch *batch, size_t index)
{
    struct cairn_origin origin = {0};
    size_t at = batch->origins.bytes > sizeof origin ? index * sizeof origin : 0;
    if (batch->origins.bytes > 0)
        memcpy(&origin, batch->origins.data + at, sizeof origin);
    return origin;
}

/* For two entries of one batch. */
static inline bool entries_share_boundary(const struct batch_entry *a, const struct batch_entry *b)
{
    return a->end_token == b->end_token && a->hash.bytes == b->hash.bytes &&
           (a->hash.data == b->hash.data || a->hash.bytes == 0 ||
            memcmp(a->hash.data, b->hash.data, a->hash.bytes) == 0);
}

/* Checks the entry against the layout: CAIRN_OK, CAIRN_WRONG_KEY or CAIRN_WRONG_POSITION. */
enum cairn_status batch_check_entry(const struct layout *layout, const struct batch *batch,
                                    const struct batch_entry *entry, struct error *reason);
/* The hash in a checked entry's key. */
struct slice batch_entry_hash(const struct layout *layout, const struct batch *batch,
                              const struct batch_entry *entry);
/* Puts the entry's name before the reason. */
void batch_name_entry(const struct batch *batch, const struct batch_entry *entry,
                      struct error *reason);

#endif
