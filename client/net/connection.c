/* Requests and replies on one connection. Its socket blocks, for one wait step at a time. */
#include "client/net/connection.h"

#include "base/system.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* A connection keeps a frame buffer up to this size between requests. */
#define KEPT_FRAME_BYTES_MAX MIB
#define STEP_BYTES_MAX (2 * MIB)
#define SKIPPED_REPLIES_MAX 8

ssize_t connection_try_send(struct client_connection *conn, const void *data, size_t bytes)
{
    return conn->tls ? tls_write(conn->tls, &(struct iovec){(void *)data, bytes}, 1)
                     : send(conn->fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t connection_try_receive(struct client_connection *conn, void *data, size_t bytes)
{
    return conn->tls ? tls_read(conn->tls, &(struct iovec){data, bytes}, 1)
                     : recv(conn->fd, data, bytes, MSG_DONTWAIT);
}

bool connection_close(struct client_connection *conn)
{
    target_destroy(conn->target);
    struct frame_header goodbye = {.op = OP_GOODBYE};
    bool told = conn->fd >= 0 && !conn->is_mid_frame &&
                connection_try_send(conn, &goodbye, sizeof goodbye) == sizeof goodbye;
    tls_free(conn->tls);
    if (conn->fd >= 0) {
        /* A child of ours may have a copy of the descriptor. */
        shutdown(conn->fd, SHUT_RDWR);
        close(conn->fd);
    }
    if (conn->received_fd >= 0)
        close(conn->received_fd);
    writer_free(&conn->frame);
    free(conn);
    return told;
}

static ssize_t send_some(struct client_connection *conn, struct iovec *from, size_t count)
{
    ssize_t bytes = socket_send(conn->fd, from, count, conn->passed_fd);
    if (conn->passed_fd < 0 || (bytes < 0 && (errno == EAGAIN || errno == EINTR)))
        return bytes;
    conn->passed_fd = -1;
    /* A sandbox may forbid passing descriptors. */
    return bytes >= 0 ? bytes : socket_send(conn->fd, from, count, -1);
}

static ssize_t receive_some(struct client_connection *conn, struct iovec *into, size_t count,
                            int flags)
{
    bool takes_fd = !conn->transport && conn->received_fd < 0;
    return socket_receive(conn->fd, into, count, flags, takes_fd ? &conn->received_fd : NULL);
}

static enum cairn_status fail_for_socket(struct client_connection *conn, struct call *call,
                                         ssize_t result)
{
    if (result < 0 && errno == EFAULT)
        return FAIL(&call->error, CAIRN_INVALID, "a buffer is not accessible memory");
    if (result < 0 && errno == EPROTO && conn->tls)
        return tls_certificate_was_refused(conn->tls)
                   ? FAIL(&call->error, CAIRN_DENIED,
                          "the server's certificate is not trusted: %s (see CAIRN_TLS_CA_FILE)",
                          tls_failure(conn->tls))
                   : FAIL(&call->error, CAIRN_PROTOCOL_ERROR,
                          "TLS failed: %s; does the server listen on tls:// there?",
                          tls_failure(conn->tls));
    conn->was_dropped = true;
    if (result == 0)
        return FAIL(&call->error, CAIRN_UNAVAILABLE, "the server closed the connection");
    return FAIL(&call->error, CAIRN_UNAVAILABLE, "the connection to the server broke: %m");
}

/* Waits for one step, as a plain read or write does. False, with EAGAIN, if nothing happened. */
static bool await_step(const struct client_connection *conn, short event)
{
    if (poll(&(struct pollfd){.fd = conn->fd, .events = event}, 1, WAIT_STEP_MS) > 0)
        return true;
    errno = EAGAIN;
    return false;
}

static ssize_t move_encrypted(struct client_connection *conn, const struct spans *spans,
                              bool sending)
{
    size_t count;
    const struct iovec *window = spans_window(spans, &count);
    ssize_t moved = (sending ? tls_write : tls_read)(conn->tls, window, count);
    if (moved >= 0 || errno != EAGAIN)
        return moved;
    return await_step(conn, tls_awaited_event(conn->tls))
               ? (sending ? tls_write : tls_read)(conn->tls, window, count)
               : -1;
}

/* A system call that keeps making progress never times out, so each gets a bounded share. */
static ssize_t move_some(struct client_connection *conn, const struct spans *spans, bool sending)
{
    assert(spans->bytes > 0);
    size_t available;
    size_t count = 0;
    struct iovec *window = spans_window(spans, &available);
    for (uint64_t bytes = 0; count < available && bytes < STEP_BYTES_MAX;)
        bytes += window[count++].iov_len;
    struct iovec *last = &window[count - 1];
    size_t last_bytes = last->iov_len;
    last->iov_len = MIN(last_bytes, STEP_BYTES_MAX);
    ssize_t moved =
        sending ? send_some(conn, window, count) : receive_some(conn, window, count, MSG_WAITALL);
    last->iov_len = last_bytes;
    return moved;
}

static ssize_t receive_buffered(struct client_connection *conn, const struct spans *spans)
{
    if (conn->unread.bytes == 0) {
        /* A thread that sleeps in a read of a Unix socket is also woken, in vain, when the server
         * takes the request. poll() wakes only for the reply. */
        if (conn->address->scheme == SCHEME_UNIX && !await_step(conn, POLLIN))
            return -1;
        struct iovec room = {.iov_base = conn->ahead, .iov_len = sizeof conn->ahead};
        ssize_t bytes = receive_some(conn, &room, 1, 0);
        if (bytes <= 0)
            return bytes;
        conn->unread = (struct slice){.data = conn->ahead, .bytes = (size_t)bytes};
    }
    const struct iovec *into = &spans->all[spans->first];
    size_t bytes = MIN(into->iov_len, conn->unread.bytes);
    memcpy(into->iov_base, conn->unread.data, bytes);
    conn->unread.data += bytes;
    conn->unread.bytes -= bytes;
    return (ssize_t)bytes;
}

static ssize_t move_step(struct client_connection *conn, const struct spans *spans, bool sending)
{
    if (conn->tls)
        return move_encrypted(conn, spans, sending);
    if (!sending && (conn->unread.bytes > 0 || spans->bytes < sizeof conn->ahead))
        return receive_buffered(conn, spans);
    return move_some(conn, spans, sending);
}

/* Moves all the bytes, one way or the other. */
static enum cairn_status move(struct client_connection *conn, struct call *call,
                              struct spans *spans, bool sending)
{
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && spans->bytes > 0) {
        ssize_t bytes = move_step(conn, spans, sending);
        if (bytes > 0) {
            spans_consume(spans, (uint64_t)bytes);
            interruption_poll();
            status = spans->bytes > 0 ? call_check(call) : CAIRN_OK;
        } else {
            bool is_idle = bytes < 0 && (errno == EAGAIN || errno == EINTR);
            status = is_idle ? call_idle(call) : fail_for_socket(conn, call, bytes);
        }
    }
    conn->is_broken |= status != CAIRN_OK;
    return status;
}

static enum cairn_status move_bytes(struct client_connection *conn, struct call *call, void *data,
                                    size_t bytes, bool sending)
{
    struct spans spans = spans_of(&(struct iovec){data, bytes});
    return move(conn, call, &spans, sending);
}

enum cairn_status connection_check_reply(struct client_connection *conn, struct call *call,
                                         const struct reader *reply)
{
    if (!reply->failed)
        return CAIRN_OK;
    conn->is_broken = true;
    return FAIL(&call->error, CAIRN_PROTOCOL_ERROR,
                "the reply makes no sense; is this a Cairn server?");
}

/* The next header that is not of a posted request's reply. */
static enum cairn_status receive_header(struct client_connection *conn, struct call *call,
                                        struct frame_header *header)
{
    enum cairn_status status = move_bytes(conn, call, header, sizeof *header, false);
    for (uint8_t body[4 * KIB]; status == CAIRN_OK && conn->skipped_replies > 0;
         conn->skipped_replies--) {
        if (header->id == 0 || header->id >= conn->last_id || header->payload_bytes > 0 ||
            header->body_bytes > sizeof body)
            break;
        status = move_bytes(conn, call, body, header->body_bytes, false);
        if (status == CAIRN_OK)
            status = move_bytes(conn, call, header, sizeof *header, false);
    }
    return status;
}

static enum cairn_status receive_reply(struct client_connection *conn, struct call *call,
                                       enum op op, struct reader *reply)
{
    struct frame_header header;
    enum cairn_status status = receive_header(conn, call, &header);
    if (status != CAIRN_OK)
        return status;
    bool is_goodbye = header.op == OP_GOODBYE && header.status != CAIRN_OK;
    bool is_ours = header.op == op && header.id == conn->last_id;
    if (!(is_goodbye || is_ours) || header.body_bytes > FRAME_BODY_BYTES_MAX ||
        header.status == CAIRN_PENDING ||
        (header.payload_bytes > 0 && (op != OP_GET || header.status != CAIRN_OK)))
        return connection_check_reply(conn, call, &(struct reader){.failed = true});
    conn->frame.bytes = 0;
    if (header.body_bytes > conn->frame.capacity && !writer_grow(&conn->frame, header.body_bytes)) {
        conn->is_broken = true;
        return FAIL_NO_MEMORY(&call->error);
    }
    status = move_bytes(conn, call, conn->frame.data, header.body_bytes, false);
    conn->payload_bytes = header.payload_bytes;
    conn->is_broken |= is_goodbye;
    *reply = reader_of((struct slice){conn->frame.data, header.body_bytes});
    if (status != CAIRN_OK || header.status == CAIRN_OK)
        return status;
    read_reason(reply, &call->error);
    return header.status;
}

enum cairn_status connection_send(struct client_connection *conn, struct call *call, enum op op,
                                  const struct request_body *body, uint64_t payload_bytes)
{
    if (conn->frame.capacity > KEPT_FRAME_BYTES_MAX)
        writer_free(&conn->frame);
    frame_begin(&conn->frame);
    request_body_write(&conn->frame, op, body);
    struct frame_header header = {.body_bytes = 0,
                                  .op = op,
                                  .status = 0,
                                  .id = ++conn->last_id,
                                  .payload_bytes = payload_bytes};
    if (!frame_end(&conn->frame, header))
        return conn->frame.failed ? FAIL_NO_MEMORY(&call->error)
                                  : FAIL(&call->error, CAIRN_LIMIT, "the request is too large");
    conn->is_mid_frame = true;
    return move_bytes(conn, call, conn->frame.data, conn->frame.bytes, true);
}

enum cairn_status connection_write_payload(struct client_connection *conn, struct call *call,
                                           struct spans *part)
{
    return move(conn, call, part, true);
}

enum cairn_status connection_receive(struct client_connection *conn, struct call *call,
                                     enum cairn_status sent, enum op op, struct reader *reply)
{
    conn->is_mid_frame &= sent != CAIRN_OK;
    conn->is_broken |= conn->is_mid_frame;
    /* A server that refuses a connection says why before it closes it. */
    if (sent != CAIRN_OK && !conn->was_dropped)
        return sent;
    enum cairn_status answer = receive_reply(conn, call, op, reply);
    return answer != CAIRN_OK ? answer : sent;
}

enum cairn_status connection_request(struct client_connection *conn, struct call *call, enum op op,
                                     const struct request_body *body, struct spans *payload,
                                     struct reader *reply)
{
    enum cairn_status status = connection_send(conn, call, op, body, payload ? payload->bytes : 0);
    if (status == CAIRN_OK && payload)
        status = connection_write_payload(conn, call, payload);
    return connection_receive(conn, call, status, op, reply);
}

enum cairn_status connection_post(struct client_connection *conn, struct call *call, enum op op,
                                  const struct request_body *body)
{
    if (conn->skipped_replies == SKIPPED_REPLIES_MAX)
        return connection_request(conn, call, op, body, NULL, &(struct reader){0});
    enum cairn_status status = connection_send(conn, call, op, body, 0);
    conn->is_mid_frame &= status != CAIRN_OK;
    conn->skipped_replies += status == CAIRN_OK;
    return status;
}

enum cairn_status connection_read_payload(struct client_connection *conn, struct call *call,
                                          struct spans *into)
{
    if (into->bytes > conn->payload_bytes)
        return connection_check_reply(conn, call, &(struct reader){.failed = true});
    conn->payload_bytes -= into->bytes;
    return move(conn, call, into, false);
}
