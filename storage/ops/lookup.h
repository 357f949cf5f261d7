/* store_lookup() and store_survey(), which store.h describes. Store thread only. */
#ifndef CAIRN_STORAGE_OPS_LOOKUP_H
#define CAIRN_STORAGE_OPS_LOOKUP_H

#include "storage/index/chain_walk.h"
#include "storage/ops/prefetch.h"
#include "storage/types/lookup.h"

enum cairn_status lookup_run(struct holds *holds, struct prefetch prefetch,
                             struct keyspace *keyspace, const struct survey_question *question,
                             struct lookup *lookup, struct error *error);
enum cairn_status lookup_survey(struct holds *holds, struct keyspace *keyspace,
                                const struct survey_question *question, struct lookup *lookup,
                                struct known_prefix *known_prefix, struct error *error);

/* ---- Their parts, for long_lookups.c ---- */

/* Fills in all that follows from lookup->hit. */
void lookup_describe(struct chain_walk *walk, int64_t limit_tokens, struct lookup *lookup);
/* Completes question->resumable, if there is one, which is already filled in up to `floor`. */
void lookup_list_resumable(struct chain_walk *walk, const struct survey_question *question,
                           uint32_t floor, const struct lookup *lookup);
struct known_prefix lookup_known_prefix(const struct chain_walk *walk, const struct lookup *lookup);
/* A hold has one entry for each boundary of each run. */
size_t lookup_entry_count(const struct lookup *lookup);
/* These two tell the policy: first of the hit's end, and then of its entries, the last first. */
void lookup_note_resume(struct chain_walk *walk, const struct lookup *lookup);
void lookup_note_hits(struct holds *holds, const struct hold_entry *entries, size_t count);
void lookup_count(struct holds *holds, struct keyspace *keyspace, const struct diagnosis *found);

#endif
