/* The ways in which payloads move. Each is one `struct transport`. */
#ifndef CAIRN_CLIENT_TRANSPORT_TRANSPORT_H
#define CAIRN_CLIENT_TRANSPORT_TRANSPORT_H

#include "client/memory/packing.h"
#include "client/net/connection.h"
#include "client/transport/rails.h"

/* What the connections to one run of a server share of their transport. */
struct transport_state {
    const struct transport *transport;
    struct client_memory *memory;
    /* Mapped: */
    struct mapping *mapping;
    uint64_t mapping_id;
    /* Stream: */
    struct error unmapped_reason;
    /* RDMA: */
    bool may_fall_back;         /* to TCP, if no queue pair connects */
    atomic_bool is_unreachable; /* that has happened */
    pthread_mutex_t *mutex;     /* the session's, which guards the rails */
    struct rails *rails;        /* NULL before the first attach */
};

/* The moving of the objects that one reply has granted. */
struct movement {
    struct transport_state *state;
    struct client_connection *conn;
    struct call *call;
    struct reader *reply; /* takes the reply to the FINISH */
    bool is_put;
    bool is_bulk; /* the call moves more than a cache holds */
    unsigned copy_threads;
    const struct gpu_map *gpus; /* NULL: all buffers are host memory */
    uint64_t ticket;
    uint64_t bytes;       /* on the wire, or in the pool */
    struct spans buffers; /* the caller's, for the granted objects */
    struct spans pool;    /* where those lie, on a mapped connection */
    /* Not NULL: some of them are packed, and this takes the place of `buffers` and `gpus`. */
    struct packing *packing;
};

struct transport {
    enum transport_id number; /* on the wire */
    unsigned speed_rank;      /* the higher, the faster */
    /* This process itself reads and writes the server's pool. No payload is on the sockets, so
     * every connection is attached and serves for any request. */
    bool is_shared_memory;
    unsigned gpu_lanes_max;
    /* CAIRN_AGAIN if this connection is of no use, but another may work. */
    enum cairn_status (*attach)(struct transport_state *state, struct client_connection *conn,
                                struct call *call);
    /* Moves the bytes and redeems the ticket. However it ends, nothing touches the buffers
     * afterwards. CAIRN_AGAIN if the objects can be tried again on another connection. */
    enum cairn_status (*move)(struct movement *movement);
    /* How a buffer at the address would move: a name for `struct cairn_path`, and the reason. */
    const char *(*explain)(struct transport_state *state, const struct client_connection *conn,
                           const struct call *call, const void *address, struct error *reason);
};

extern const struct transport MAPPED_TRANSPORT;
extern const struct transport STREAM_TRANSPORT;
extern const struct transport RDMA_TRANSPORT;

/* For a number, or "none" for TRANSPORT_NONE. */
const char *transport_name(enum transport_id number);

/* For a session's first connection. If the pool can be mapped, the state's transport becomes the
 * mapped one, and otherwise it notes why not. This fails only if the connection breaks. */
enum cairn_status mapped_transport_try(struct transport_state *state,
                                       struct client_connection *conn, struct call *call);

/* Steps that the transports share. `choice` is the id of the mapping, or the number of the rail. */
enum cairn_status transport_attach(const struct transport *transport,
                                   struct client_connection *conn, struct call *call,
                                   uint64_t choice, struct attach_reply *attached);
enum cairn_status movement_malformed(const struct movement *movement);
/* Whether the caller wants to be asked if a put's buffers are still intact. */
bool movement_needs_check(const struct movement *movement);
/* Asks it. Call this after the last read of the buffers, and before the server can publish. */
enum cairn_status movement_check_buffers(const struct movement *movement);
/* For host buffers, and a server that publishes as soon as it has the last byte. It sends the other
 * bytes from the buffers, checks those, and then sends a copy of the last byte. */
typedef enum cairn_status put_part_fn(const struct movement *movement, struct spans *part,
                                      bool is_last);
enum cairn_status movement_put_checked(struct movement *movement, put_part_fn *put_part);
enum cairn_status movement_finish(const struct movement *movement, struct spans *payload);
struct dma movement_dma(struct movement *movement);
enum cairn_status movement_stage(struct movement *movement, carry_fn *carry);

#endif
