/* Registered memory. */
#include "rdma/verbs.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

struct region {
    uint8_t *address;
    uint64_t bytes;
    uint64_t piece_bytes;
    size_t piece_count;
    struct ibv_mr *pieces[];
};

static enum cairn_status explain_failure(const struct card *card, uint64_t bytes,
                                         struct error *error)
{
    struct rlimit locked;
    int cause = errno;
    if ((cause == ENOMEM || cause == EPERM) && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
        locked.rlim_cur != RLIM_INFINITY)
        return FAIL(error, CAIRN_LIMIT,
                    "register %s with %s: the memlock limit is %s; raise it with `ulimit -l "
                    "unlimited`, systemd's LimitMEMLOCK=infinity or Docker's --ulimit memlock=-1",
                    size_format(bytes).text, card_name(card), size_format(locked.rlim_cur).text);
    errno = cause;
    return FAIL(error, CAIRN_SYSTEM_ERROR, "register %s with %s: %m", size_format(bytes).text,
                card_name(card));
}

static int verbs_access(unsigned access)
{
    return (access & (ACCESS_LOCAL_WRITE | ACCESS_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (access & ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

enum cairn_status region_register(struct card *card, void *address, uint64_t bytes, unsigned access,
                                  struct region **registered, struct error *error)
{
    uint64_t piece_bytes = card->region_bytes_max;
    size_t count = round_up(bytes, piece_bytes) / piece_bytes;
    struct region *region = malloc(sizeof *region + count * sizeof(struct ibv_mr *));
    if (!region)
        return FAIL_NO_MEMORY(error);
    *region = (struct region){address, bytes, piece_bytes};
    for (uint64_t at = 0; at < bytes; at += piece_bytes) {
        struct ibv_mr *piece = verbs.ibv_reg_mr(card->domain, region->address + at,
                                                MIN(piece_bytes, bytes - at), verbs_access(access));
        if (!piece) {
            enum cairn_status status = explain_failure(card, bytes, error);
            region_deregister(region);
            return status;
        }
        region->pieces[region->piece_count++] = piece;
    }
    *registered = region;
    return CAIRN_OK;
}

void region_deregister(struct region *region)
{
    for (size_t i = 0; region && i < region->piece_count; i++)
        verbs.ibv_dereg_mr(region->pieces[i]);
    free(region);
}

struct region_piece region_piece_at(const struct region *region, const void *address)
{
    uint64_t offset = (uint64_t)((const uint8_t *)address - region->address);
    size_t index = offset / region->piece_bytes;
    uint64_t end = MIN((index + 1) * region->piece_bytes, region->bytes);
    return (struct region_piece){end - offset, region->pieces[index]->lkey,
                                 region->pieces[index]->rkey};
}
