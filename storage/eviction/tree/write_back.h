/* The tree policy's answers to the write-back: `prefix_worth` and `has_minor_snapshot` of
 * index/policy.h. */
#ifndef CAIRN_STORAGE_EVICTION_TREE_WRITE_BACK_H
#define CAIRN_STORAGE_EVICTION_TREE_WRITE_BACK_H

#include "storage/eviction/tree/internal.h"

float write_back_worth(const struct ranking *ranking, const struct node *end);
bool write_back_is_minor(const struct node *node);

#endif
