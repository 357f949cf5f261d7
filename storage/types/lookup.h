/* What a lookup asks and finds. */
#ifndef CAIRN_STORAGE_TYPES_LOOKUP_H
#define CAIRN_STORAGE_TYPES_LOOKUP_H

#include "keys/batch.h"
#include "keys/hit.h"
#include "storage/types/causes.h"
#include "storage/types/tenancy.h"

#include <sys/queue.h>

#define HOLD_MS_MAX (60 * 60 * 1000)

/* An object, with all its shards, that a longer hit would need. */
struct missing_object {
    enum miss_cause cause;
    uint32_t group;
    uint32_t end_token;
    uint16_t shards;       /* that are present */
    uint16_t absent_shard; /* the first, if there are any */
};

struct diagnosis {
    uint32_t limit_tokens;    /* within the chain */
    uint32_t possible_tokens; /* the hit in a store with every object */
    uint32_t hit_tokens;
    uint32_t attention_tokens;
    uint32_t lost_tokens[MISS_CAUSES]; /* from the hit to the possible one */
    struct missing_object first;       /* if any are lost */
    uint32_t contradicted_token;       /* the tree has the chain's hash elsewhere, or 0 */
    bool start_unknown;                /* not even the chain's start is known */
    struct fingerprint other_layout;   /* for the causes that involve one */
};

struct lookup {
    struct hit hit;
    struct diagnosis diagnosis;
    uint64_t hold; /* 0: none */
    size_t run_count;
    struct run runs[HIT_RUNS_MAX];
};

struct survey_question {
    const struct cairn_chain *chain;
    int64_t limit_tokens;
    uint32_t hold_ms;
    uint16_t hold_tag; /* the top bits of the hold's id */
    bool links_nothing;
    /* NULL, or room for the chain's resumable_bytes(), which is filled in up to the hit. */
    uint8_t *resumable;
};

struct lookup_answer {
    enum cairn_status status;
    struct error error;
    struct keyspace *keyspace;
    struct lookup lookup;
    struct known_prefix known_prefix; /* of a survey */
};

/* A lookup or survey that takes several turns. It and its chain must last until `done`. */
struct lookup_waiter {
    struct survey_question question;
    bool is_survey;
    /* Runs once, inside store_run(). The answer lasts for the call. */
    void (*done)(struct lookup_waiter *waiter, struct lookup_answer *answer);
    /* The rest is the store's. */
    const struct tenant *tenant;
    struct fingerprint layout;
    TAILQ_ENTRY(lookup_waiter) link;
};

#endif
