/* Puts, gets and lookups, and the answers that the model allows. */
#include "tests/unit/simulation/model.h"

struct transfer transfers[REQUESTS];

static void finish_put(struct transfer *transfer)
{
    struct request *request = &transfer->request;
    bool was_present[BLOCKS] = {0};
    for (uint32_t i = 0; i < request->batch.count; i++) {
        was_present[i] = count_present(key_range(key_index(request->range, i)));
        /* A pin may end in the put's own turn, before the key has the new object's stamp. */
        job.stamps[key_index(request->range, i)] *= was_present[i];
    }
    request_finish(request);
    for (uint32_t i = 0; i < request->batch.count; i++) {
        struct key *key = &keys[key_index(request->range, i)];
        if (request->statuses[i] != CAIRN_OK || request->stamps[i] == 0 || was_present[i])
            continue;
        REQUIRE(!key->must_be_there && !transfer->is_voided);
        key->stamp = request->stamps[i];
        has_won[key->stamp] = true;
        note_seen((size_t)(key - keys));
    }
}

static void finish_get(struct transfer *transfer)
{
    struct request *request = &transfer->request;
    request_finish(request);
    for (uint32_t i = 0; i < request->batch.count; i++) {
        size_t index = key_index(request->range, i);
        const struct key *before = &transfer->keys_before[index];
        if (request->statuses[i] == CAIRN_OK)
            REQUIRE(has_won[request->stamps[i]] &&
                    request->stamps[i] >= MAX(before->stamp, before->deleted));
        else if (before->must_be_there && before->stamp == keys[index].stamp &&
                 !keys[index].is_doomed)
            REQUIRE(request->statuses[i] == CAIRN_AGAIN || request->statuses[i] == CAIRN_FULL);
        REQUIRE(request->statuses[i] != CAIRN_CORRUPT);
    }
}

void drop(struct request *request)
{
    if (request->claim)
        claim_drop(request->claim);
    request->claim = NULL;
}

void step_transfer(struct transfer *transfer)
{
    struct request *request = &transfer->request;
    if (!request->claim) {
        memcpy(transfer->keys_before, keys, sizeof keys);
        request_init(request, random_range());
        request->is_write = !one_in(3);
        transfer->is_voided = false;
        excuse_transfer(transfer);
        request_submit(request, request->is_write);
    } else if (one_in(30)) {
        drop(request);
    } else if (request->ready && request->is_write) {
        finish_put(transfer);
    } else if (request->ready) {
        finish_get(transfer);
    }
}

void check_lookup(void)
{
    uint32_t prompt = PROMPTS[random_below(COUNT_OF(PROMPTS))];
    uint32_t expected = 0;
    for (uint32_t block = 1; count_present(RANGE(prompt, block)); block++) {
        if (count_present(RANGE(prompt, block, 1, SNAPSHOT_0)) &&
            count_present(RANGE(prompt, block, 1, SNAPSHOT_1)))
            expected = block;
    }
    struct lookup lookup = look_up(prompt, random_below(2000));
    struct diagnosis found = lookup.diagnosis;
    REQUIRE(lookup.hit.tokens == expected * BLOCK_TOKENS);
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++)
        found.hit_tokens += found.lost_tokens[cause];
    REQUIRE(found.hit_tokens == found.possible_tokens);
}

void hold_some(void)
{
    struct request request;
    request_init(&request, random_range());
    store_exists(fixture.store, fixture.keyspace, &request.batch, random_below(2000),
                 &request.results);
}
