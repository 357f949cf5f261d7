/* Registered memory. It does not depend on the server, so it outlasts a restart. */
#include "client/registry.h"

#include "client/client.h"

#include <search.h>
#include <stdlib.h>

struct registered {
    uintptr_t first;
    uintptr_t end;
    unsigned users; /* transfers */
    struct region *regions[CARDS_MAX];
};

/* One of the two is set. */
struct loan {
    struct registered *registered;
    struct region *temporary;
};

/* Ranges that overlap compare as equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct registered *a = left;
    const struct registered *b = right;
    return (a->first >= b->end) - (a->end <= b->first);
}

static void registered_free(void *argument)
{
    struct registered *registered = argument;
    for (size_t i = 0; i < CARDS_MAX; i++)
        region_deregister(registered->regions[i]);
    free(registered);
}

static struct registered *find(struct registry *registry, const void *address)
{
    struct registered byte = {(uintptr_t)address, (uintptr_t)address + 1};
    struct registered **found = tfind(&byte, &registry->ranges, compare_ranges);
    return found ? *found : NULL;
}

void registry_init(struct registry *registry)
{
    *registry = (struct registry){PTHREAD_MUTEX_INITIALIZER};
}

void registry_clear(struct registry *registry)
{
    tdestroy(registry->ranges, registered_free);
    registry->ranges = NULL;
}

static enum cairn_status register_with_cards(struct registered *registered, void *address,
                                             struct error *error)
{
    size_t count;
    enum cairn_status status = cards_open(&count, error);
    for (size_t i = 0; status == CAIRN_OK && i < count; i++)
        status = region_register(card_at(i), address, registered->end - registered->first,
                                 ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITE, &registered->regions[i],
                                 error);
    return status;
}

static enum cairn_status insert(struct registry *registry, struct registered *registered,
                                struct error *error)
{
    pthread_mutex_lock(&registry->mutex);
    struct registered **entered = tsearch(registered, &registry->ranges, compare_ranges);
    bool overlaps = entered && *entered != registered;
    pthread_mutex_unlock(&registry->mutex);
    if (overlaps)
        return FAIL(error, CAIRN_INVALID, "the range overlaps one that is already registered");
    return entered ? CAIRN_OK : FAIL_NO_MEMORY(error);
}

enum cairn_status cairn_register(struct cairn_client *client, void *address, size_t bytes)
{
    struct error *error = last_error();
    if (client_check(client, error) != CAIRN_OK)
        return CAIRN_INVALID;
    if (!address || bytes == 0 || bytes > UINTPTR_MAX - (uintptr_t)address)
        return FAIL(error, CAIRN_INVALID, "the range to register is NULL, empty or too long");
    struct registered *registered = malloc(sizeof *registered);
    if (!registered)
        return FAIL_NO_MEMORY(error);
    *registered = (struct registered){(uintptr_t)address, (uintptr_t)address + bytes};
    enum cairn_status status = client->addresses[0].scheme == SCHEME_RDMA
                                   ? register_with_cards(registered, address, error)
                                   : CAIRN_OK;
    if (status == CAIRN_OK)
        status = insert(&client->registry, registered, error);
    if (status != CAIRN_OK)
        registered_free(registered);
    return status;
}

enum cairn_status cairn_unregister(struct cairn_client *client, void *address)
{
    if (client_check(client, last_error()) != CAIRN_OK)
        return CAIRN_INVALID;
    struct registry *registry = &client->registry;
    pthread_mutex_lock(&registry->mutex);
    struct registered *registered = find(registry, address);
    const char *fault = NULL;
    if (!registered || registered->first != (uintptr_t)address)
        fault = "no registered range starts there";
    else if (registered->users > 0)
        fault = "a transfer is using the range";
    else
        tdelete(registered, &registry->ranges, compare_ranges);
    pthread_mutex_unlock(&registry->mutex);
    if (fault)
        return FAIL(last_error(), CAIRN_INVALID, "unregister %p: %s", address, fault);
    registered_free(registered);
    return CAIRN_OK;
}

static void end_loan(struct registry *registry, struct loan loan)
{
    region_deregister(loan.temporary);
    if (!loan.registered)
        return;
    pthread_mutex_lock(&registry->mutex);
    loan.registered->users--;
    pthread_mutex_unlock(&registry->mutex);
}

/* Exposes the start of the range, as far as one registration reaches, and sets `bytes` to that. */
static enum cairn_status expose(struct exposure *exposure, uint8_t *address, uint64_t *bytes,
                                struct error *error)
{
    struct loan loan = {0};
    pthread_mutex_lock(&exposure->registry->mutex);
    if ((loan.registered = find(exposure->registry, address)))
        loan.registered->users++;
    pthread_mutex_unlock(&exposure->registry->mutex);
    if (loan.registered) {
        *bytes = MIN(*bytes, loan.registered->end - (uintptr_t)address);
    } else {
        enum cairn_status status = region_register(exposure->card, address, *bytes,
                                                   exposure->access, &loan.temporary, error);
        if (status != CAIRN_OK)
            return status;
    }
    const struct region *region =
        loan.registered ? loan.registered->regions[card_index(exposure->card)] : loan.temporary;
    for (uint64_t at = 0; at < *bytes;) {
        struct region_piece piece = region_piece_at(region, address + at);
        struct remote_segment segment = {(uintptr_t)(address + at), MIN(piece.bytes, *bytes - at),
                                         piece.remote_key};
        write_raw(&exposure->segments, &segment, sizeof segment);
        at += segment.bytes;
    }
    write_raw(&exposure->loans, &loan, sizeof loan);
    if (exposure->loans.failed)
        end_loan(exposure->registry, loan);
    return exposure->loans.failed || exposure->segments.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
}

enum cairn_status exposure_add(struct exposure *exposure, const struct spans *buffers,
                               struct error *error)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = buffers->first; status == CAIRN_OK && i < buffers->count; i++) {
        const struct iovec *span = &buffers->all[i];
        for (uint64_t at = 0, bytes; status == CAIRN_OK && at < span->iov_len; at += bytes) {
            bytes = span->iov_len - at;
            status = expose(exposure, (uint8_t *)span->iov_base + at, &bytes, error);
        }
    }
    return status;
}

struct remote_segment *exposure_segments(const struct exposure *exposure, uint32_t *count)
{
    *count = (uint32_t)(exposure->segments.bytes / sizeof(struct remote_segment));
    return (struct remote_segment *)(void *)exposure->segments.data;
}

void exposure_end(struct exposure *exposure)
{
    const struct loan *loans = (const struct loan *)(void *)exposure->loans.data;
    for (size_t i = 0; i < exposure->loans.bytes / sizeof *loans; i++)
        end_loan(exposure->registry, loans[i]);
    writer_free(&exposure->loans);
    writer_free(&exposure->segments);
}
