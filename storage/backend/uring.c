/* Moves a run of extents through a sliding window of requests, which may end in any order. */
#include "storage/backend/uring.h"

#include "base/clock.h"
#include "storage/backend/gathered_io.h"

#include <assert.h>
#include <liburing.h>
#include <stdlib.h>

#define QUEUE_DEPTH 64
/* For each thread. More would not make a drive faster, only later reads slower. */
#define WINDOW_BYTES_MAX (8 * MIB)

struct uring {
    struct io_uring queues;
    struct gathered_io requests[QUEUE_DEPTH]; /* by their number in a run, modulo this */
};

/* A filter may allow an io_uring to be set up, and forbid its use. */
static bool works(struct io_uring *queues)
{
    struct io_uring_cqe *completion;
    io_uring_prep_nop(io_uring_get_sqe(queues));
    if (io_uring_submit(queues) != 1 || io_uring_wait_cqe(queues, &completion) != 0)
        return false;
    io_uring_cqe_seen(queues, completion);
    return queues->features & IORING_FEAT_RW_CUR_POS; /* came with plain reads and writes */
}

struct uring *uring_open(void)
{
    struct uring *uring = malloc(sizeof *uring);
    if (!uring || io_uring_queue_init(QUEUE_DEPTH, &uring->queues, 0) != 0) {
        free(uring);
        return NULL;
    }
    if (works(&uring->queues))
        return uring;
    uring_close(uring);
    return NULL;
}

void uring_close(struct uring *uring)
{
    if (uring)
        io_uring_queue_exit(&uring->queues);
    free(uring);
}

/* The requests of a run that are submitted: from `oldest` up to `next`. */
struct io_window {
    struct io_uring *queues;
    struct extent_file *file;
    struct extent_run *run;
    struct gathered_io *requests;
    size_t io_count; /* in all requests so far */
    size_t oldest;
    size_t next;
    uint64_t bytes; /* that have not ended */
    bool has_ended[QUEUE_DEPTH];
    enum cairn_status status;
};

static void fill(struct io_window *window)
{
    while (window->status == CAIRN_OK && window->io_count < window->run->count &&
           window->next - window->oldest < QUEUE_DEPTH && window->bytes < WINDOW_BYTES_MAX) {
        struct gathered_io *request = &window->requests[window->next % QUEUE_DEPTH];
        gathered_io_fill(request, window->run, window->io_count);
        window->io_count += request->count;
        struct io_uring_sqe *entry = io_uring_get_sqe(window->queues);
        assert(entry);
        io_uring_prep_rw(window->run->write ? IORING_OP_WRITEV : IORING_OP_READV, entry,
                         window->file->fd, request->parts, request->count,
                         offset_in_drive(request->ios->offset));
        entry->user_data = window->next;
        window->has_ended[window->next++ % QUEUE_DEPTH] = false;
        window->bytes += request->bytes;
    }
    io_uring_submit(window->queues);
}

/* Waits for at least one request. Returns the bytes by which the window's start has moved. */
static uint64_t reap(struct io_window *window, struct error *error)
{
    struct extent_run *run = window->run;
    struct io_uring_cqe *completion;
    while (io_uring_peek_cqe(window->queues, &completion) != 0) {
        /* The kernel is short of memory. Giving up would free buffers that it may yet write to. */
        if (io_uring_submit_and_wait(window->queues, 1) < 0)
            sleep_ms(1);
    }
    do {
        const struct gathered_io *request = &window->requests[completion->user_data % QUEUE_DEPTH];
        window->has_ended[completion->user_data % QUEUE_DEPTH] = true;
        window->bytes -= request->bytes;
        /* The plain call finishes a short transfer, or meets the same error and describes it. */
        if (completion->res != (int64_t)request->bytes && window->status == CAIRN_OK)
            window->status = gathered_io_move(request, window->file, run->write, error);
        io_uring_cqe_seen(window->queues, completion);
    } while (io_uring_peek_cqe(window->queues, &completion) == 0);
    uint64_t bytes = 0;
    while (window->oldest < window->next && window->has_ended[window->oldest % QUEUE_DEPTH])
        bytes += window->requests[window->oldest++ % QUEUE_DEPTH].bytes;
    return bytes;
}

enum cairn_status uring_move(struct uring *uring, struct extent_file *file, struct extent_run *run,
                             struct error *error)
{
    struct io_window window = {
        .queues = &uring->queues, .file = file, .run = run, .requests = uring->requests};
    fill(&window);
    while (window.oldest < window.next) {
        uint64_t bytes = reap(&window, error);
        /* First, so that the drive works while the caller computes checksums. */
        fill(&window);
        if (window.status == CAIRN_OK)
            run->advance(run, bytes);
    }
    return window.status;
}
