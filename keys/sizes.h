/* The size of each shard's objects: from the layout, or declared when it is opened. */
#ifndef CAIRN_KEYS_SIZES_H
#define CAIRN_KEYS_SIZES_H

#include "keys/layout.h"

#define SIZE_UNDECLARED UINT64_MAX

/* Whether a shard with this plain size can have an object that is stored in so many bytes. */
static inline bool size_is_storable(const struct group *group, uint64_t plain_bytes, uint64_t bytes)
{
    return group->kind == GROUP_BLOB ||
           (bytes > 0 && plain_bytes != SIZE_UNDECLARED &&
            (group->is_packed ? bytes <= plain_bytes : bytes == plain_bytes));
}

/* One size a slot, for free(). NULL without memory. */
uint64_t *sizes_create(const struct layout *layout);
/* Applies all the declarations, or none if one is invalid or differs from an earlier one. */
enum cairn_status sizes_declare(const struct layout *layout, uint64_t *sizes,
                                const struct cairn_shard_size *declared, size_t count,
                                bool *changed, struct error *error);

#endif
