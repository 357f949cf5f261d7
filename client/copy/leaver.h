/* The member that a drain takes out of its cluster, and the changes of its state. */
#ifndef CAIRN_CLIENT_COPY_LEAVER_H
#define CAIRN_CLIENT_COPY_LEAVER_H

#include "client/copy/site.h"

struct leaver {
    struct member_record record;
    bool is_retired; /* or has stopped, and is forgotten */
    /* If only the operator has named it: some members, of which it must know one. */
    size_t witness_count;
    uint64_t witness_ids[CANDIDATES_MAX];
};

/* By its id, or by any address that reaches it. It fails for a member that is merely down. */
enum cairn_status leaver_find(struct leaver *leaver, struct site *site, const char *text);
/* With the flags of DRAIN. */
enum cairn_status leaver_change_state(const struct leaver *leaver, struct site *site,
                                      uint32_t flags);
/* Tells all members that deletes no longer need the retired one. */
enum cairn_status leaver_announce_retirement(const struct leaver *leaver, struct site *site);

#endif
