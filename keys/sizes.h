/* The size of each shard's objects: from the layout, or declared when it is opened. */
#ifndef CAIRN_KEYS_SIZES_H
#define CAIRN_KEYS_SIZES_H

#include "keys/layout.h"

#define SIZE_UNDECLARED UINT64_MAX

/* One size a slot, for free(). NULL without memory. */
uint64_t *sizes_create(const struct layout *layout);
/* Applies all the declarations, or none if one is invalid or differs from an earlier one. */
enum cairn_status sizes_declare(const struct layout *layout, uint64_t *sizes,
                                const struct cairn_shard_size *declared, size_t count,
                                bool *changed, struct error *error);

#endif
