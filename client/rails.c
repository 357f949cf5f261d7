/* Rails, and the choice among them. */
#include "client/rails.h"

#include "base/clock.h"

#include <stdlib.h>

#define DOWN_NS (10 * NS_PER_S)
#define DOWN_DOUBLINGS_MAX 6U

static bool in_subnet(const struct card_address *ours, struct ip ip)
{
    bool same = true;
    for (size_t i = 0; i < sizeof ip.bytes; i++)
        same &= ((ip.bytes[i] ^ ours->ip.bytes[i]) & ours->mask.bytes[i]) == 0;
    return same && ip_endpoint(ip, 0).bytes == ip_endpoint(ours->ip, 0).bytes;
}

/* Pairs the cards of one subnet in order, so that each on both sides is used. Fabrics with a switch
 * for each rail are wired that way. */
static void pair_subnet(struct rails *rails, const struct card_address *const *ours,
                        size_t our_count, const struct attach_reply *server)
{
    uint32_t theirs[SERVER_RAILS_MAX];
    size_t their_count = 0;
    for (uint32_t i = 0; i < server->rail_count; i++) {
        if (in_subnet(ours[0], server->rails[i]))
            theirs[their_count++] = i;
    }
    size_t pairs = their_count > 0 ? MAX(our_count, their_count) : 0;
    for (size_t i = 0; i < pairs && rails->count < RAILS_MAX; i++) {
        const struct card_address *source = ours[i % our_count];
        uint32_t index = theirs[i % their_count];
        rails->all[rails->count++] =
            (struct rail){source->card, source->ip, server->rails[index], index + 1};
    }
}

/* A server on this machine is reached through the very card that it has. */
static void pair_with_itself(struct rails *rails, const struct card_address *addresses,
                             size_t count, const struct attach_reply *server)
{
    for (uint32_t k = 0; k < server->rail_count; k++) {
        for (size_t i = 0; i < count && rails->count < RAILS_MAX; i++) {
            if (ip_equals(addresses[i].ip, server->rails[k]))
                rails->all[rails->count++] =
                    (struct rail){addresses[i].card, addresses[i].ip, addresses[i].ip, k + 1};
        }
    }
}

static void pair_by_subnets(struct rails *rails, const struct card_address *addresses, size_t count,
                            const struct attach_reply *server)
{
    bool is_paired[CARD_ADDRESSES_MAX] = {false};
    for (size_t first = 0; first < count; first++) {
        const struct card_address *subnet[CARD_ADDRESSES_MAX];
        size_t members = 0;
        for (size_t i = first; i < count; i++) {
            if (!is_paired[i] && in_subnet(&addresses[first], addresses[i].ip)) {
                is_paired[i] = true;
                subnet[members++] = &addresses[i];
            }
        }
        if (members > 0)
            pair_subnet(rails, subnet, members, server);
    }
}

struct rails *rails_find(const struct attach_reply *server)
{
    struct rails *rails = calloc(1, sizeof *rails + RAILS_MAX * sizeof *rails->all);
    if (!rails)
        return NULL;
    struct card_address addresses[CARD_ADDRESSES_MAX];
    size_t count = card_addresses(addresses);
    pair_with_itself(rails, addresses, count, server);
    if (rails->count == 0)
        pair_by_subnets(rails, addresses, count, server);
    if (rails->count == 1)
        rails->count = 0;
    return rails;
}

static unsigned nearness(struct rail *rail, int device)
{
    if (device == NO_GPU)
        return 0;
    if (rail->nearness[device] == 0)
        rail->nearness[device] = (uint16_t)(1 + card_nearness(rail->card, device));
    return rail->nearness[device];
}

static bool is_better(struct rail *rail, struct rail *other, int device)
{
    if (nearness(rail, device) != nearness(other, device))
        return nearness(rail, device) > nearness(other, device);
    return rail->busy != other->busy ? rail->busy < other->busy
                                     : rail->moved_bytes < other->moved_bytes;
}

struct rail *rails_choose(struct rails *rails, int device)
{
    struct rail *best = NULL;
    for (size_t i = 0; rails && i < rails->count; i++) {
        struct rail *rail = &rails->all[i];
        bool works = rail->failures == 0 || monotonic_ns() >= rail->down_until_ns;
        if (works && (!best || is_better(rail, best, device)))
            best = rail;
    }
    return best;
}

struct rail *rails_match(struct rails *rails, const struct card *card, struct ip destination)
{
    for (size_t i = 0; rails && i < rails->count; i++) {
        if (rails->all[i].card == card && ip_equals(rails->all[i].destination, destination))
            return &rails->all[i];
    }
    return NULL;
}

void rail_note_failure(struct rail *rail)
{
    /* All of a rail's links fail at once, and that is one failure. */
    if (monotonic_ns() < rail->down_until_ns)
        return;
    rail->down_until_ns = monotonic_ns() + (DOWN_NS << MIN(rail->failures, DOWN_DOUBLINGS_MAX));
    rail->failures++;
}
