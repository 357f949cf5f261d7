/* Which server takes a copy: one that lookups will still ask when the leaving members have gone. */
#ifndef CAIRN_CLIENT_COPY_TARGETS_H
#define CAIRN_CLIENT_COPY_TARGETS_H

#include "client/copy/site.h"

/* The targets for a chain of inventory_chain(), the best first. */
struct target_ranking {
    size_t count;
    size_t slots[CANDIDATES_MAX];
};

/* Both fail with CAIRN_UNAVAILABLE if no server that could take the objects is a target now. */
enum cairn_status targets_rank(struct site *site, struct cairn_cache *cache,
                               const struct cairn_chain *chain, struct target_ranking *ranking);
enum cairn_status targets_find_owner(struct site *site, struct slice hash, size_t *slot);

/* CAIRN_FULL if the target would have to evict for so many objects, which take so many bytes. */
enum cairn_status target_check_room(struct site *site, size_t slot, struct cairn_tally charge);
/* The share of so many more bytes that the targets would keep, if they evicted old and new alike.
 */
double targets_fair_share(const struct site *site, uint64_t bytes);

#endif
