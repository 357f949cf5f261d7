/* The parts that several messages share. */
#include "wire/objects.h"

#include <stdlib.h>

#define ENTRY_BYTES_MIN 9
/* In the place of a hash's length. A boundary's groups and shards mostly come together. */
#define HASH_AS_BEFORE UINT8_MAX

/* How a batch names its objects. */
enum { BY_KEYS, BY_CHAIN, BY_CUT_CHAIN };

void write_chain(struct writer *out, const struct cairn_chain *chain)
{
    write_u8(out, chain->count ? (uint8_t)chain->hash_bytes : 0);
    write_u32(out, chain->count);
    write_raw(out, chain->hashes, (size_t)chain->count * chain->hash_bytes);
}

void read_chain(struct reader *in, struct cairn_chain *chain)
{
    chain->hash_bytes = read_u8(in);
    chain->count = read_count(in, MAX(1, chain->hash_bytes), CHAIN_HASHES_MAX);
    chain->hashes = read_raw(in, (size_t)chain->count * chain->hash_bytes).data;
    if (chain->count > 0 && !hash_length_is_valid(chain->hash_bytes))
        reader_fail(in);
}

static void write_hash(struct writer *out, const uint8_t *hash, size_t bytes)
{
    write_u8(out, (uint8_t)bytes);
    write_raw(out, hash, bytes);
}

void write_batch(struct writer *out, const struct batch *batch, bool sized)
{
    bool is_cut = batch->chained && batch->prompt_hashes > batch->chain.count;
    write_u8(out, is_cut ? BY_CUT_CHAIN : batch->chained ? BY_CHAIN : BY_KEYS);
    if (batch->chained)
        write_chain(out, &batch->chain);
    if (is_cut)
        write_u32(out, batch->prompt_hashes);
    write_u32(out, batch->count);
    for (uint32_t i = 0; i < batch->count; i++) {
        const struct batch_entry *entry = &batch->entries[i];
        write_u32(out, entry->group);
        write_u32(out, entry->shard);
        if (batch->chained)
            write_u32(out, entry->end_token);
        else if (i > 0 && entries_share_boundary(entry, entry - 1))
            write_u8(out, HASH_AS_BEFORE);
        else
            write_hash(out, entry->hash.data, entry->hash.bytes);
        if (sized)
            write_u64(out, entry->bytes);
    }
}

void read_batch(struct reader *in, struct batch *batch, bool sized)
{
    uint8_t naming = read_u8(in);
    *batch = (struct batch){.chained = naming != BY_KEYS};
    if (naming > BY_CUT_CHAIN)
        reader_fail(in);
    if (batch->chained)
        read_chain(in, &batch->chain);
    if (naming == BY_CUT_CHAIN && (batch->prompt_hashes = read_u32(in)) > CHAIN_HASHES_MAX)
        reader_fail(in);
    if (batch->chain.hashes)
        batch->chain_digests = chain_digests_create(&batch->chain);
    uint32_t count = read_count(in, ENTRY_BYTES_MIN, BATCH_OBJECTS_MAX);
    batch->entries = reallocarray(NULL, count + 1, sizeof *batch->entries);
    if (!batch->entries) {
        reader_fail(in);
        return;
    }
    batch->count = count;
    /* A copy whose address stays here can live in registers. */
    struct reader rest = *in;
    struct batch_entry entry = {0};
    for (uint32_t i = 0; i < count; i++) {
        entry.group = read_u32(&rest);
        entry.shard = read_u32(&rest);
        if (batch->chained) {
            entry.end_token = read_u32(&rest);
        } else {
            uint8_t bytes = read_u8(&rest);
            if (bytes != HASH_AS_BEFORE)
                entry.hash = read_raw(&rest, bytes);
            else if (i == 0)
                reader_fail(&rest);
        }
        if (sized)
            entry.bytes = read_u64(&rest);
        batch->entries[i] = entry;
    }
    *in = rest;
}

_Static_assert(sizeof(struct cairn_origin) == 16, "origins are copied as they lie");

void write_batch_origins(struct writer *out, const struct batch *batch)
{
    write_u32(out, (uint32_t)(batch->origins.bytes / sizeof(struct cairn_origin)));
    write_raw(out, batch->origins.data, batch->origins.bytes);
}

void read_batch_origins(struct reader *in, struct batch *batch)
{
    uint32_t count = read_count(in, sizeof(struct cairn_origin), BATCH_OBJECTS_MAX);
    batch->origins = read_raw(in, count * sizeof(struct cairn_origin));
    if (count != 1 && count != batch->count)
        reader_fail(in);
}

void write_packed_sizes(struct writer *out, const struct batch *batch)
{
    uint32_t plain_count = 0;
    while (plain_count < batch->count && batch->entries[plain_count].packed_bytes == 0)
        plain_count++;
    for (uint32_t i = 0; plain_count < batch->count && i < batch->count; i++)
        write_u32(out, batch->entries[i].packed_bytes);
}

void read_packed_sizes(struct reader *in, struct batch *batch)
{
    for (uint32_t i = 0, count = in->left > 0 ? batch->count : 0; i < count; i++)
        batch->entries[i].packed_bytes = read_u32(in);
}

/* An info starts with its length, so that later versions can add fields at its end. */
void write_info(struct writer *out, const struct cairn_info *info, uint64_t tag)
{
    const uint64_t optional[] = {info->packed_bytes, tag};
    size_t optional_bytes = sizeof *optional * (tag != CAIRN_TAG_NONE ? 2 : info->packed_bytes > 0);
    write_u16(out, (uint16_t)(46 + info->hash_bytes + info->parent_bytes + optional_bytes));
    write_u32(out, info->group);
    write_u32(out, info->shard);
    write_u32(out, info->end_token);
    write_u32(out, info->flags);
    write_u32(out, info->gets);
    write_u64(out, info->bytes);
    write_u64(out, info->stored_at_s);
    write_hash(out, info->hash, info->hash_bytes);
    write_hash(out, info->parent, info->parent_bytes);
    write_u64(out, info->checksum);
    write_raw(out, optional, optional_bytes);
}

static uint8_t read_hash(struct reader *in, uint8_t hash[CAIRN_HASH_BYTES_MAX])
{
    uint8_t bytes = read_u8(in);
    if (bytes > CAIRN_HASH_BYTES_MAX) {
        reader_fail(in);
        return 0;
    }
    read_into(in, hash, bytes);
    return bytes;
}

void read_info(struct reader *in, struct cairn_info *info, uint64_t *tag)
{
    struct reader fields = reader_of(read_raw(in, read_u16(in)));
    *info = (struct cairn_info){0};
    info->group = read_u32(&fields);
    info->shard = read_u32(&fields);
    info->end_token = read_u32(&fields);
    info->flags = read_u32(&fields);
    info->gets = read_u32(&fields);
    info->bytes = read_u64(&fields);
    info->stored_at_s = read_u64(&fields);
    info->hash_bytes = read_hash(&fields, info->hash);
    info->parent_bytes = read_hash(&fields, info->parent);
    info->checksum = read_u64(&fields);
    info->packed_bytes = fields.left >= sizeof info->packed_bytes ? read_u64(&fields) : 0;
    *tag = fields.left >= sizeof *tag ? read_u64(&fields) : CAIRN_TAG_NONE;
    if (fields.failed)
        reader_fail(in);
}

void write_boundary(struct writer *out, const struct cairn_boundary *boundary)
{
    write_u16(out, (uint16_t)(38 + boundary->hash_bytes + boundary->parent_bytes));
    write_u32(out, boundary->end_token);
    write_u32(out, boundary->objects);
    write_u32(out, boundary->pinned_objects);
    write_u64(out, boundary->bytes);
    write_u64(out, boundary->whole_groups);
    write_hash(out, boundary->hash, boundary->hash_bytes);
    write_hash(out, boundary->parent, boundary->parent_bytes);
    write_raw(out, &boundary->worth, sizeof boundary->worth);
}

void read_boundary(struct reader *in, struct cairn_boundary *boundary)
{
    struct reader fields = reader_of(read_raw(in, read_u16(in)));
    *boundary = (struct cairn_boundary){0};
    boundary->end_token = read_u32(&fields);
    boundary->objects = read_u32(&fields);
    boundary->pinned_objects = read_u32(&fields);
    boundary->bytes = read_u64(&fields);
    boundary->whole_groups = read_u64(&fields);
    boundary->hash_bytes = read_hash(&fields, boundary->hash);
    boundary->parent_bytes = read_hash(&fields, boundary->parent);
    if (fields.left >= sizeof boundary->worth)
        read_into(&fields, &boundary->worth, sizeof boundary->worth);
    if (fields.failed)
        reader_fail(in);
}

void write_removal(struct writer *out, const struct cairn_removal *removal)
{
    write_u32(out, removal->group);
    write_u32(out, removal->shard);
    write_u32(out, removal->end_token);
    write_hash(out, removal->hash, removal->hash_bytes);
}

void read_removal(struct reader *in, struct cairn_removal *removal)
{
    *removal = (struct cairn_removal){0};
    removal->group = read_u32(in);
    removal->shard = read_u32(in);
    removal->end_token = read_u32(in);
    removal->hash_bytes = read_hash(in, removal->hash);
}
