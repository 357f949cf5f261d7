/* A server's pool, mapped into this process and pinned for DMA. */
#include "client/mapping.h"

#include "base/system.h"
#include "gpu/gpu.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define PIECE_BYTES (32 * MIB)

enum piece_state { PIECE_LOOSE, PIECE_PINNING, PIECE_PINNED };

/* What is not fixed is under the mutex of `all`. */
struct mapping {
    struct mappings *all;
    uint8_t *base;
    uint64_t bytes;
    size_t piece_count;
    bool has_thread; /* which then frees the mapping */
    int device;      /* whose context pins; fixed once there is a thread */
    bool is_closed;
    bool was_refused; /* no more pieces are tried */
    struct error refusal;
    atomic_uchar pieces[]; /* enum piece_state */
};

void mappings_init(struct mappings *mappings)
{
    *mappings = (struct mappings){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

void mappings_await(struct mappings *mappings)
{
    pthread_mutex_lock(&mappings->mutex);
    while (mappings->thread_count > 0)
        pthread_cond_wait(&mappings->changed, &mappings->mutex);
    pthread_mutex_unlock(&mappings->mutex);
}

/* A file that could shrink would turn our copies into SIGBUS. */
static bool keeps_its_size(int fd, uint64_t bytes)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 &&
           (uint64_t)file.st_size >= bytes;
}

struct mapping *mapping_open(struct mappings *mappings, int fd, uint64_t bytes, struct error *error)
{
    if (!keeps_its_size(fd, bytes)) {
        error_set(error, "the pool's size is not sealed");
        return NULL;
    }
    size_t count = round_up(bytes, PIECE_BYTES) / PIECE_BYTES;
    struct mapping *mapping = calloc(1, sizeof *mapping + count);
    uint8_t *base = mapping ? map_shared(fd, bytes) : NULL;
    if (!base) {
        error_set(error, "map the pool: %m");
        free(mapping);
        return NULL;
    }
    *mapping = (struct mapping){mappings, base, bytes, count};
    return mapping;
}

uint8_t *mapping_base(const struct mapping *mapping)
{
    return mapping->base;
}

static uint64_t piece_bytes(const struct mapping *mapping, size_t index)
{
    return MIN(PIECE_BYTES, mapping->bytes - index * PIECE_BYTES);
}

static void destroy(struct mapping *mapping)
{
    for (size_t i = 0; i < mapping->piece_count; i++) {
        if (mapping->pieces[i] == PIECE_PINNED) {
            gpu_unpin(mapping->device, mapping->base + i * PIECE_BYTES);
            atomic_fetch_sub(&mapping->all->pinned_bytes, piece_bytes(mapping, i));
        }
    }
    munmap(mapping->base, mapping->bytes);
    free(mapping);
}

void mapping_close(struct mapping *mapping)
{
    if (!mapping)
        return;
    struct mappings *all = mapping->all;
    pthread_mutex_lock(&all->mutex);
    bool has_thread = mapping->has_thread;
    mapping->is_closed = true;
    pthread_cond_broadcast(&all->changed);
    pthread_mutex_unlock(&all->mutex);
    if (!has_thread)
        destroy(mapping);
}

/* With the mutex, which it gives up meanwhile. */
static bool pin_piece(struct mapping *mapping, size_t index)
{
    struct mappings *all = mapping->all;
    while (mapping->pieces[index] == PIECE_PINNING)
        pthread_cond_wait(&all->changed, &all->mutex);
    if (mapping->pieces[index] == PIECE_PINNED || mapping->was_refused)
        return mapping->pieces[index] == PIECE_PINNED;
    mapping->pieces[index] = PIECE_PINNING;
    pthread_mutex_unlock(&all->mutex);
    struct error error;
    uint64_t bytes = piece_bytes(mapping, index);
    bool is_pinned =
        gpu_pin(mapping->device, mapping->base + index * PIECE_BYTES, bytes, &error) == CAIRN_OK;
    pthread_mutex_lock(&all->mutex);
    mapping->pieces[index] = is_pinned ? PIECE_PINNED : PIECE_LOOSE;
    atomic_fetch_add(&all->pinned_bytes, is_pinned ? bytes : 0);
    if (!is_pinned) {
        mapping->was_refused = true;
        mapping->refusal = error;
    }
    pthread_cond_broadcast(&all->changed);
    return is_pinned;
}

static void *pin_and_unpin(void *argument)
{
    struct mapping *mapping = argument;
    struct mappings *all = mapping->all;
    pthread_mutex_lock(&all->mutex);
    for (size_t i = 0; i < mapping->piece_count && !mapping->is_closed; i++)
        pin_piece(mapping, i);
    while (!mapping->is_closed)
        pthread_cond_wait(&all->changed, &all->mutex);
    pthread_mutex_unlock(&all->mutex);
    destroy(mapping);
    pthread_mutex_lock(&all->mutex);
    all->thread_count--;
    pthread_cond_broadcast(&all->changed);
    pthread_mutex_unlock(&all->mutex);
    return NULL;
}

void mapping_start_pinning(struct mapping *mapping, int device)
{
    pthread_mutex_lock(&mapping->all->mutex);
    if (!mapping->has_thread && !mapping->was_refused) {
        pthread_t thread;
        mapping->device = device;
        mapping->has_thread = thread_start(&thread, "cairn-pin", pin_and_unpin, mapping);
        mapping->all->thread_count += mapping->has_thread;
        mapping->was_refused = !mapping->has_thread;
        if (mapping->has_thread)
            pthread_detach(thread);
        else
            error_set(&mapping->refusal, "start a thread: %m");
    }
    pthread_mutex_unlock(&mapping->all->mutex);
}

static enum cairn_status require_piece(struct mapping *mapping, int device, size_t index,
                                       struct error *error)
{
    if (mapping->pieces[index] == PIECE_PINNED)
        return CAIRN_OK;
    mapping_start_pinning(mapping, device);
    pthread_mutex_lock(&mapping->all->mutex);
    bool is_pinned = pin_piece(mapping, index);
    if (!is_pinned)
        *error = mapping->refusal;
    pthread_mutex_unlock(&mapping->all->mutex);
    return is_pinned ? CAIRN_OK : CAIRN_UNSUPPORTED;
}

enum cairn_status mapping_pin(struct mapping *mapping, int device, const struct spans *ranges,
                              struct spans *pinned, struct error *error)
{
    for (size_t i = ranges->first; i < ranges->count; i++) {
        uint64_t at = (uint64_t)((uint8_t *)ranges->all[i].iov_base - mapping->base);
        for (uint64_t end = at + ranges->all[i].iov_len, bytes; at < end; at += bytes) {
            bytes = MIN(end - at, PIECE_BYTES - at % PIECE_BYTES);
            if (require_piece(mapping, device, at / PIECE_BYTES, error) != CAIRN_OK)
                return CAIRN_UNSUPPORTED;
            spans_add_apart(pinned, mapping->base + at, bytes);
        }
    }
    return pinned->failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

bool mapping_refusal(struct mapping *mapping, struct error *reason)
{
    pthread_mutex_lock(&mapping->all->mutex);
    bool was_refused = mapping->was_refused;
    if (was_refused)
        *reason = mapping->refusal;
    pthread_mutex_unlock(&mapping->all->mutex);
    return was_refused;
}
