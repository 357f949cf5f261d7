/*
 * A get or put, from its request to its end. It is a message too: the state says which half has it,
 * and only the store thread touches the claim.
 *
 *   store   CLAIMING ---- nothing is granted ------------------------------------> ENDED
 *              |                                                                     ^
 *   network GRANTED ---> SENDING ------ the socket has a copy ------> FINISHING -----+
 *              |                                                         ^           |
 *              +-------> TICKETED --- FINISH ---> MOVING ----------------+           |
 *                           |  |                                                     |
 *                           |  +--- ABORT ------------------------->  DROPPING ------+
 *                           |                                            ^
 *                           +--- a mapped writer leaves --> QUARANTINED -+
 *
 * When a connection ends, all its other transfers go straight to DROPPING.
 */
#ifndef CAIRN_SERVER_TRANSFER_H
#define CAIRN_SERVER_TRANSFER_H

#include "base/spans.h"
#include "server/loop.h"
#include "server/stalls.h"
#include "storage/store.h"

enum transfer_state {
    TRANSFER_CLAIMING,    /* the store looks for room, or reads from the disk */
    TRANSFER_GRANTED,     /* the spans are known, and go to the connection with the reply */
    TRANSFER_SENDING,     /* a get's bytes are copied to the socket, right behind the reply */
    TRANSFER_TICKETED,    /* the client has a ticket, and copies or prepares its memory */
    TRANSFER_MOVING,      /* FINISH has come, and the server reads the socket or drives RDMA */
    TRANSFER_QUARANTINED, /* the connection has ended, but its process may still write the spans */
    TRANSFER_FINISHING,   /* with the store, which publishes a put and counts a get */
    TRANSFER_DROPPING,    /* with the store, which publishes nothing */
    TRANSFER_ENDED,       /* it has no claim any more */
};

struct server_transfer {
    enum transfer_state state;
    bool is_put;
    uint64_t arrived_ns;
    uint64_t deadline_ns; /* the caller's, going by its wait */
    struct task task;
    struct loop *store_loop;
    void (*end)(struct task *task); /* for FINISHING and DROPPING without a request */

    /* The grant: */
    uint64_t start_sequence;
    bool has_waited;
    struct receipt receipt;
    uint64_t bytes;
    struct spans spans; /* of the granted objects; consumed as they move */

    /* The network half's: */
    uint64_t ticket;
    uint64_t idle_ticks;
    uint64_t mapping_id;              /* in quarantine */
    struct process *writer;           /* in quarantine; NULL if it cannot be watched */
    uint64_t free_at_ns;              /* in quarantine, once its writer has gone */
    LIST_ENTRY(server_transfer) link; /* among a connection's tickets, or in quarantine */

    /* The store thread's: */
    struct store_session *session; /* valid up to a finish, which precedes the session's end */
    struct claim *claim;
    struct stalls *stalls;
    struct watched_grant watched;
    struct batch_results results;
    uint32_t count;
    uint8_t statuses[];
};

/* Asserts that the diagram has this step. */
void transfer_advance(struct server_transfer *transfer, enum transfer_state state);
/* From the network half: gives the transfer up, as TRANSFER_FINISHING or TRANSFER_DROPPING. */
void transfer_release(struct server_transfer *transfer, enum transfer_state state);
/* One that has ended, on any thread. */
void transfer_free(struct server_transfer *transfer);

static inline bool transfer_has_claim(const struct server_transfer *transfer)
{
    return transfer->state != TRANSFER_ENDED;
}

#endif
