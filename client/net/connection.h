/* One connection to the server, which one thread uses at a time, for one request at a time. */
#ifndef CAIRN_CLIENT_NET_CONNECTION_H
#define CAIRN_CLIENT_NET_CONNECTION_H

#include "base/tls.h"
#include "client/call/call.h"
#include "rdma/transport.h"
#include "wire/replies.h"
#include "wire/requests.h"

#include <sys/queue.h>

/* A reply up to this size, with its payload, takes one system call. */
#define REPLY_AHEAD_BYTES (16 * KIB + 512)

struct client_connection {
    int fd;
    struct tls *tls; /* may be NULL */
    const struct address *address;
    struct endpoint endpoint;
    struct hello_reply server;
    uint64_t secret_id;                /* of the secret that it has offered, or 0 */
    uint64_t opening_ms;               /* how long it took to connect and greet */
    const struct transport *transport; /* NULL until one is attached */
    struct rdma_target *target;        /* the RDMA queue pair, or NULL */

    struct writer frame; /* the request, and then the reply's body */
    uint64_t last_id;
    unsigned skipped_replies; /* replies to posted requests, which are still to be skipped */
    uint64_t payload_bytes;   /* of the last reply, not yet read */
    int received_fd;          /* -1, or one that came with a reply */
    int passed_fd;            /* -1, or one that goes with the next bytes sent */
    bool is_broken;           /* requests and replies are out of step: it can only be closed */
    bool is_mid_frame;        /* so that not even a goodbye can be sent */
    bool was_dropped;         /* the server closed it without a goodbye */

    /* These belong to the session that it is part of: */
    struct session *session;
    struct rail *rail; /* may be NULL */
    bool was_idle;
    bool may_have_put; /* the server may think that we are writing to its pool */
    LIST_ENTRY(client_connection) in_session;

    struct slice unread; /* of `ahead` */
    uint8_t ahead[REPLY_AHEAD_BYTES];
};

/* Fences its queue pair. False if the server could not be told that we have stopped writing. */
bool connection_close(struct client_connection *conn);

/* Like send() and recv() that do not block. */
ssize_t connection_try_send(struct client_connection *conn, const void *data, size_t bytes);
ssize_t connection_try_receive(struct client_connection *conn, void *data, size_t bytes);

/* Sends a request and reads its reply, which lasts until the next. `payload` may be NULL, and is
 * consumed. An error reply leaves the connection usable. */
enum cairn_status connection_request(struct client_connection *conn, struct call *call, enum op op,
                                     const struct request_body *body, struct spans *payload,
                                     struct reader *reply);
/* Sends a request that the server answers at once, and does not wait for the answer. */
enum cairn_status connection_post(struct client_connection *conn, struct call *call, enum op op,
                                  const struct request_body *body);
/* A request in steps, for a payload that comes in parts. The last takes the status so far. */
enum cairn_status connection_send(struct client_connection *conn, struct call *call, enum op op,
                                  const struct request_body *body, uint64_t payload_bytes);
enum cairn_status connection_write_payload(struct client_connection *conn, struct call *call,
                                           struct spans *part);
enum cairn_status connection_receive(struct client_connection *conn, struct call *call,
                                     enum cairn_status sent, enum op op, struct reader *reply);
/* Reads the next part of the last reply's payload. */
enum cairn_status connection_read_payload(struct client_connection *conn, struct call *call,
                                          struct spans *into);
/* CAIRN_PROTOCOL_ERROR, and a broken connection, if the reader has failed. */
enum cairn_status connection_check_reply(struct client_connection *conn, struct call *call,
                                         const struct reader *reply);

#endif
