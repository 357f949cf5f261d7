/* Reads and writes of a socket, plain or through TLS. */
#include "server/net/channel.h"

#include "base/system.h"
#include "server/net/peer_process.h"
#include "wire/frame.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static ssize_t read_plain(struct channel *channel, struct iovec *into, size_t count)
{
    int sent_fd = -1;
    bool takes_fd = channel->takes_fd && !channel->sent_process;
    ssize_t bytes = socket_receive(channel->fd, into, count, 0, takes_fd ? &sent_fd : NULL);
    /* Checked at once: holding the peer's own socket would keep the connection from ending. */
    if (sent_fd >= 0)
        channel->sent_process = process_from_stat_file(sent_fd);
    return bytes;
}

bool channel_open(struct channel *channel, int fd, struct tls_context *tls)
{
    *channel = (struct channel){.fd = fd, .tls = tls ? tls_open(tls, fd, NULL) : NULL};
    return !tls || channel->tls;
}

void channel_close(struct channel *channel)
{
    tls_free(channel->tls);
    close(channel->fd);
    process_unref(channel->sent_process);
    channel->tls = NULL;
    channel->sent_process = NULL;
    channel->fd = -1;
}

bool channel_watch(struct channel *channel, struct loop *loop, event_callback_fn on_ready,
                   void *argument)
{
    channel->readable = loop_watch(loop, channel->fd, 0, on_ready, argument);
    channel->writable =
        event_new(loop->base, channel->fd, EV_WRITE | EV_PERSIST, on_ready, argument);
    channel->buffered = evtimer_new(loop->base, on_ready, argument);
    return channel->readable && channel->writable && channel->buffered;
}

void channel_unwatch(struct channel *channel)
{
    event_drop(&channel->readable);
    event_drop(&channel->writable);
    event_drop(&channel->buffered);
}

void channel_await(struct channel *channel, bool input, bool output)
{
    if (output)
        event_add(channel->writable, NULL);
    else
        event_del(channel->writable);
    if (!input) {
        event_del(channel->readable);
        return;
    }
    event_add(channel->readable, NULL);
    /* epoll does not show bytes that have left the socket but are not read yet. */
    if (channel->ahead_start < channel->ahead_end ||
        (channel->tls && tls_has_buffered(channel->tls)))
        event_add_ms(channel->buffered, 0);
}

void channel_begin_turn(struct channel *channel)
{
    channel->turn_bytes_left = CHANNEL_TURN_BYTES;
}

static size_t receive(struct channel *channel, struct iovec *into, size_t count)
{
    if (channel->turn_bytes_left == 0)
        return 0;
    ssize_t bytes =
        channel->tls ? tls_read(channel->tls, into, count) : read_plain(channel, into, count);
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR))
        channel->read_errno = bytes == 0 ? EPIPE : errno;
    size_t received = (size_t)MAX(bytes, 0);
    channel->received_bytes += received;
    /* After a short read the socket is empty, and asking again would waste a system call. */
    bool is_drained = received < into->iov_len;
    channel->turn_bytes_left -=
        is_drained ? channel->turn_bytes_left : MIN(received, channel->turn_bytes_left);
    return received;
}

size_t channel_read(struct channel *channel, struct iovec *into, size_t count)
{
    if (channel->ahead_start == channel->ahead_end) {
        struct iovec room = {.iov_base = channel->ahead, .iov_len = sizeof channel->ahead};
        if (!channel->reads_ahead || count > 1 || into->iov_len >= room.iov_len)
            return receive(channel, into, count);
        channel->ahead_start = 0;
        channel->ahead_end = receive(channel, &room, 1);
    }
    size_t bytes = MIN(into->iov_len, channel->ahead_end - channel->ahead_start);
    memcpy(into->iov_base, channel->ahead + channel->ahead_start, bytes);
    channel->ahead_start += bytes;
    return bytes;
}

ssize_t channel_write(struct channel *channel, struct iovec *from, size_t count, int passed_fd)
{
    /* Only local sockets pass descriptors, and those have no TLS. */
    return channel->tls ? tls_write(channel->tls, from, count)
                        : socket_send(channel->fd, from, count, passed_fd);
}

void send_goodbye(int fd, struct tls *tls, enum cairn_status status, const char *text)
{
    struct writer frame = {0};
    frame_begin(&frame);
    write_string(&frame, text);
    bool is_whole = frame_end(&frame, (struct frame_header){.op = OP_GOODBYE, .status = status});
    if (is_whole && tls)
        tls_write(tls, &(struct iovec){.iov_base = frame.data, .iov_len = frame.bytes}, 1);
    else if (is_whole)
        send(fd, frame.data, frame.bytes, MSG_NOSIGNAL);
    writer_free(&frame);
}
