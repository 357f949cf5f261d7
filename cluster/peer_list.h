/*
 * A list of the servers that may hold a tenant's objects. Each server keeps one, and clients carry
 * the differences between them (docs/cluster.md). Lists merge to the same result in any order.
 */
#ifndef CAIRN_CLUSTER_PEER_LIST_H
#define CAIRN_CLUSTER_PEER_LIST_H

#include "base/address.h"
#include "base/bytes.h"

#define PEERS_MAX 2048

#define PEER_HAS_DISK 1U
#define PEER_KEEPS_NO_LIST 2U /* its release is older than these lists */
#define PEER_IS_REPLACED 4U   /* known by its placement id alone, until it got its own entry */

struct peer {
    /* The server's own: that of its directory, or without a disk its boot id. A server that has not
     * told its own goes by its placement id. */
    uint64_t id;
    /* These two only rise. The server is forgotten while the first is the greater. */
    uint64_t forgotten_at;
    uint64_t emptied_at;
    /* How it was last seen. The higher version wins. */
    uint32_t version;
    uint64_t boot_id;
    uint64_t placement_id;
    uint8_t flags;
    char address[sizeof((struct address){0}.text)];
};

/* All zeros is an empty one. */
struct peer_list {
    size_t count;
    struct peer *peers; /* by their ids; for free() */
};

static inline bool peer_is_forgotten(const struct peer *peer)
{
    return peer->forgotten_at > peer->emptied_at;
}

/* Whether a delete must reach it. */
static inline bool peer_is_needed(const struct peer *peer)
{
    return !peer_is_forgotten(peer) && !(peer->flags & PEER_IS_REPLACED);
}

#define FOR_EACH_PEER(one, list)                                                                   \
    for (struct peer * (one) = (list)->peers; (one) && (one) < (list)->peers + (list)->count;      \
         (one)++)

/* NULL if it is not there. */
struct peer *peer_list_find(const struct peer_list *list, uint64_t id);
/* Whether a merge of the peer would change the list. */
bool peer_list_lacks(const struct peer_list *list, const struct peer *peer);
/* A full list gives up the peers that deletes do not need. If that is not enough, new ones are left
 * out, with CAIRN_LIMIT. */
enum cairn_status peer_list_merge(struct peer_list *list, const struct peer_list *more,
                                  struct error *error);

void write_peer(struct writer *out, const struct peer *peer);
/* As a string of peers. */
void write_peer_list(struct writer *out, const struct peer_list *list);
/* Takes that string's content. It leaves nothing to free if it fails. */
bool peer_list_parse(struct peer_list *list, struct slice bytes);

#define PEERS_REPLY_HAS_DISK 1U
#define PEERS_REPLY_MAY_RECORD 2U   /* the caller's role allows RECORD_PEERS */
#define PEERS_REPLY_IS_CONFIRMED 4U /* since its start, another member has said where it stands */
#define PEERS_REPLY_IS_RETIRED 8U

#endif
