/* The receipts for a client's puts since its last flush. */
#include "client/api/receipts.h"

#include "base/hashmap.h"
#include "base/system.h"

#include <stdlib.h>

#define LAYOUTS_MAX 4096
#define FORGOTTEN_MAX 65536

/* No server vouches for this receipt, so it stands in for those that could not be kept. */
static const struct held_receipt UNKNOWN = {0};

struct layout_receipts {
    struct fingerprint fingerprint;
    struct held_receipt *all; /* at least one fits */
    size_t count;
    UT_hash_handle by_fingerprint;
};

void receipts_init(struct receipts *receipts)
{
    *receipts =
        (struct receipts){.client_id = random_u64() | 1, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

static void layout_receipts_free(struct layout_receipts *layout)
{
    if (layout)
        free(layout->all);
    free(layout);
}

void receipts_clear(struct receipts *receipts)
{
    HASH_FREE_ALL(by_fingerprint, receipts->layouts, layout_receipts_free);
    VECTOR_FREE(&receipts->forgotten);
}

static size_t forgotten_bit(const struct fingerprint *fingerprint)
{
    uint32_t start;
    memcpy(&start, fingerprint, sizeof start);
    return start % FORGOTTEN_BITS;
}

static void forget(struct receipts *receipts, const struct fingerprint *fingerprint)
{
    size_t bit = forgotten_bit(fingerprint);
    if (receipts->forgotten.count == FORGOTTEN_MAX ||
        !VECTOR_PUSH(&receipts->forgotten, *fingerprint))
        receipts->forgotten_bits[bit / 8] |= (uint8_t)(1U << bit % 8);
}

/* Whether it was forgotten. The caller takes that over, so it leaves the list. */
static bool take_forgotten(struct receipts *receipts, const struct fingerprint *fingerprint)
{
    VECTOR_FOREACH (listed, &receipts->forgotten) {
        if (memcmp(listed, fingerprint, sizeof *fingerprint) == 0) {
            *listed = receipts->forgotten.items[--receipts->forgotten.count];
            return true;
        }
    }
    size_t bit = forgotten_bit(fingerprint);
    return receipts->forgotten_bits[bit / 8] >> bit % 8 & 1;
}

static struct layout_receipts *create(struct receipts *receipts,
                                      const struct fingerprint *fingerprint)
{
    struct layout_receipts *layout = malloc(sizeof *layout);
    struct held_receipt *all = malloc(sizeof *all);
    if (!layout || !all) {
        free(layout);
        free(all);
        return NULL;
    }
    *all = UNKNOWN;
    *layout = (struct layout_receipts){
        .fingerprint = *fingerprint, .all = all, .count = take_forgotten(receipts, fingerprint)};
    return layout;
}

static struct layout_receipts *find(const struct receipts *receipts,
                                    const struct fingerprint *fingerprint)
{
    struct layout_receipts *layout;
    HASH_FIND(by_fingerprint, receipts->layouts, fingerprint, sizeof *fingerprint, layout);
    return layout;
}

static void drop(struct receipts *receipts, struct layout_receipts *layout)
{
    if (layout->count > 0)
        forget(receipts, &layout->fingerprint);
    layout_receipts_free(layout);
}

/* Finds or creates it, as the latest used. NULL without memory. */
static struct layout_receipts *use(struct receipts *receipts, const struct fingerprint *fingerprint)
{
    struct layout_receipts *layout = find(receipts, fingerprint);
    if (layout && !layout->by_fingerprint.next)
        return layout;
    if (layout)
        HASH_DELETE(by_fingerprint, receipts->layouts, layout);
    else if (!(layout = create(receipts, fingerprint)))
        return NULL;
    HASH_ADD(by_fingerprint, receipts->layouts, fingerprint, sizeof *fingerprint, layout);
    if (!HASH_WAS_ADDED(layout->by_fingerprint)) {
        drop(receipts, layout);
        return NULL;
    }
    struct layout_receipts *oldest = receipts->layouts;
    if (oldest != layout && HASH_CNT(by_fingerprint, receipts->layouts) > LAYOUTS_MAX) {
        HASH_DELETE(by_fingerprint, receipts->layouts, oldest);
        drop(receipts, oldest);
    }
    return layout;
}

/* Into one of the first `count`. False if none is for the same clock and round. */
static bool merge(struct held_receipt *all, size_t count, const struct held_receipt *held)
{
    for (size_t i = count; i-- > 0;) {
        struct receipt *receipt = &all[i].receipt;
        if (receipt->serial == held->receipt.serial && all[i].boot_id == held->boot_id &&
            all[i].placement_id == held->placement_id && all[i].round == held->round) {
            receipt->since = MIN(receipt->since, held->receipt.since);
            receipt->until = MAX(receipt->until, held->receipt.until);
            return true;
        }
    }
    return false;
}

static void append(struct layout_receipts *layout, const struct held_receipt *held)
{
    struct held_receipt *all = layout->count < RECEIPTS_MAX
                                   ? reallocarray(layout->all, layout->count + 1, sizeof *all)
                                   : NULL;
    if (all) {
        layout->all = all;
        all[layout->count++] = *held;
    } else {
        layout->all[0] = UNKNOWN;
        layout->count = 1;
    }
}

void receipts_add(struct receipts *receipts, const struct fingerprint *fingerprint,
                  struct held_receipt held)
{
    pthread_mutex_lock(&receipts->mutex);
    struct layout_receipts *layout = use(receipts, fingerprint);
    if (!layout)
        forget(receipts, fingerprint);
    else if (!merge(layout->all, layout->count, &held))
        append(layout, &held);
    pthread_mutex_unlock(&receipts->mutex);
}

bool receipt_round_begin(struct receipt_round *round, struct receipts *receipts,
                         const struct fingerprint *fingerprint)
{
    pthread_mutex_lock(&receipts->mutex);
    *round = (struct receipt_round){
        .receipts = receipts, .fingerprint = fingerprint, .number = ++receipts->last_round};
    struct layout_receipts *layout = use(receipts, fingerprint);
    round->all = layout ? calloc(layout->count + 1, sizeof *round->all) : NULL;
    if (round->all) {
        for (size_t i = 0; i < layout->count; i++) {
            layout->all[i].round = round->number;
            if (!merge(round->all, round->count, &layout->all[i]))
                round->all[round->count++] = layout->all[i];
        }
        memcpy(layout->all, round->all, round->count * sizeof *round->all);
        layout->count = round->count;
    }
    pthread_mutex_unlock(&receipts->mutex);
    return round->all != NULL;
}

bool receipt_round_has_member(const struct receipt_round *round, uint64_t placement_id)
{
    bool has = false;
    for (size_t i = 0; i < round->count; i++)
        has |= round->all[i].placement_id == placement_id;
    return has;
}

void receipt_round_settle(const struct receipt_round *round, uint64_t placement_id)
{
    pthread_mutex_lock(&round->receipts->mutex);
    struct layout_receipts *layout = find(round->receipts, round->fingerprint);
    size_t left = 0;
    for (size_t i = 0; layout && i < layout->count; i++) {
        const struct held_receipt *held = &layout->all[i];
        if (held->placement_id != placement_id || held->round == 0 || held->round > round->number)
            layout->all[left++] = *held;
    }
    if (layout)
        layout->count = left;
    pthread_mutex_unlock(&round->receipts->mutex);
}

void receipt_round_end(struct receipt_round *round)
{
    free(round->all);
}
