/* How much may be pinned. Store thread only. */
#ifndef CAIRN_STORAGE_OPS_PIN_LIMITS_H
#define CAIRN_STORAGE_OPS_PIN_LIMITS_H

#include "storage/disk/disk_tier.h"

void pin_growth_count(struct pin_growth *growth, const struct disk_tier *disk,
                      const struct object *object, bool is_added);
/* CAIRN_LIMIT, with the limit, unless there is room for the growth. A start checks only the first.
 */
enum cairn_status pin_limits_check(const struct disk_tier *disk, const struct tenant *tenant,
                                   const struct pin_growth *growth, struct error *error);
enum cairn_status pin_limits_check_nodes(const struct disk_tier *disk,
                                         const struct pin_growth *growth, struct error *error);

#endif
