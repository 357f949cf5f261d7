/*
 * A test double that is preloaded in front of libibverbs and librdmacm. Variables choose its
 * faults:
 *
 *   VERBS_DOUBLE_PATIENT       a queue pair waits minutes for an answer, so only a fence ends it
 *   VERBS_DOUBLE_NO_FENCE      queue pairs and regions are never disconnected or destroyed
 *   VERBS_DOUBLE_REGION_BYTES  the card's largest region
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

#undef ibv_reg_mr

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define PATIENT_ACK_TIMEOUT 25 /* 4.096 us << 25 */

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    uint8_t timeout = PATIENT_ACK_TIMEOUT;
    if (level == RDMA_OPTION_ID && optname == RDMA_OPTION_ID_ACK_TIMEOUT &&
        getenv("VERBS_DOUBLE_PATIENT"))
        optval = &timeout;
    return REAL(rdma_set_option)(id, level, optname, optval, optlen);
}

static bool fences(void)
{
    return !getenv("VERBS_DOUBLE_NO_FENCE");
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    return fences() ? REAL(rdma_disconnect)(id) : 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
    if (fences())
        REAL(rdma_destroy_qp)(id);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    return fences() ? REAL(rdma_destroy_id)(id) : 0;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    if (fences())
        REAL(rdma_destroy_event_channel)(channel);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return fences() ? REAL(ibv_dereg_mr)(mr) : 0;
}

static uint64_t region_bytes_max(void)
{
    const char *text = getenv("VERBS_DOUBLE_REGION_BYTES");
    return text ? strtoull(text, NULL, 10) : UINT64_MAX;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    int result = REAL(ibv_query_device)(context, device_attr);
    if (result == 0 && device_attr->max_mr_size > region_bytes_max())
        device_attr->max_mr_size = region_bytes_max();
    return result;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    if (length <= region_bytes_max())
        return REAL(ibv_reg_mr)(pd, addr, length, access);
    errno = EINVAL;
    return NULL;
}
