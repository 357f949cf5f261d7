/* Awaits: requests that wait for objects to arrive. store.h describes them. Store thread only. */
#ifndef CAIRN_STORAGE_OPS_AWAITS_H
#define CAIRN_STORAGE_OPS_AWAITS_H

#include "storage/index/index.h"
#include "storage/scheduler.h"
#include "storage/types/requests.h"

TAILQ_HEAD(await_list, await);

struct awaits {
    struct index *index;
    struct scheduler *scheduler;
    struct trigger_list *triggers;
    struct await_list due; /* to be looked at again */
    struct await_list idle;
    uint64_t count;
    struct resumable review; /* looks at the due ones */
};

void awaits_init(struct awaits *awaits, struct index *index, struct scheduler *scheduler);
struct await *awaits_add(struct awaits *awaits, struct keyspace *keyspace,
                         const struct await_options *options);
void awaits_cancel(struct await *await);

/* After an object has joined the node. */
void awaits_note_published(struct awaits *awaits, const struct node *node, uint32_t group);
/* After a purge: the old keyspace's awaits go on in its replacement. */
void awaits_move(struct awaits *awaits, struct keyspace *old, struct keyspace *replacement);
/* After the keyspace's shards have changed, which can make a boundary whole too. NULL stands
 * for all keyspaces, as when a drive is back. */
void awaits_note_keyspace(struct awaits *awaits, const struct keyspace *keyspace);

#endif
