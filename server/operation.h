/* The server's view of a row of wire/operations.h. */
#ifndef CAIRN_SERVER_OPERATION_H
#define CAIRN_SERVER_OPERATION_H

#include "server/config/auth_file.h"
#include "wire/operations.h"

struct store_command;
struct request;

enum request_route {
    ROUTE_HELLO, /* the connection answers these four by itself */
    ROUTE_PROVE,
    ROUTE_GOODBYE,
    ROUTE_ATTACH,
    ROUTE_STORE,    /* straight to the handler */
    ROUTE_AWAIT,    /* to the handler, within the limits on awaits */
    ROUTE_TRANSFER, /* to the handler, and the reply may bring a ticket */
    ROUTE_TICKET,   /* moves the bytes of a ticket first */
};

/* Awaits are never timed, because they last as long as their producers do. */
enum timed_op { TIMED_LOOKUP, TIMED_EXISTS, TIMED_GET, TIMED_PUT, TIMED_FLUSH, TIMED_NEVER };
#define TIMED_OPS TIMED_NEVER

/*
 * An operation's steps, in order. Only `run` is required. The steps pass their results on in
 * request->state, and a step that fails is the last. The codec thread keeps slow parsing and
 * encoding away from both the store and the sockets.
 */
struct op_handler {
    size_t state_bytes; /* zeroed before the first step */
    bool uses_layout;   /* makes the layout the most recently used, which inspection must not */
    /* On the codec thread. The connection reads no later request meanwhile. */
    enum cairn_status (*parse)(struct request *request, struct error *error);
    /* On the store thread. After CAIRN_PENDING the handler calls command_finish() later. */
    enum cairn_status (*run)(struct store_command *command);
    /* On the store thread, if the connection ends first. command_finish() must not follow. */
    void (*cancel)(struct store_command *command);
    /* On the codec thread. It appends to the reply, and must not touch the store or session. */
    enum cairn_status (*encode)(struct request *request, struct error *error);
    /* On the store thread: whether this request needs `encode`. Without it, all do. */
    bool (*needs_encode)(const struct request *request);
    /* On any thread, whichever steps have run: frees what the state points to. */
    void (*free_state)(void *state);
};

struct operation {
    enum role role;
    enum request_route route;
    const struct op_handler *handler;
    enum timed_op timing;
};

#define X(name, number, role, route, handler, ...) extern const struct op_handler handler##_handler;
OPERATIONS(X)
#undef X

/* NULL if this server has no such operation. */
const struct operation *operation_find(uint16_t number);

#endif
