/*
 * Learns how likely a node of each class is to be wanted at each age. A node *arrives* when it gets
 * a class, and *departs* when it is wanted, changes class or is forgotten.
 */
#ifndef CAIRN_STORAGE_EVICTION_TREE_REUSE_MODEL_H
#define CAIRN_STORAGE_EVICTION_TREE_REUSE_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct reuse_model;

/* NULL without memory; for free(). */
struct reuse_model *reuse_model_create(void);
/* Before the first arrival. Nodes from before this time teach nothing: their hits are not known. */
void reuse_model_restart(struct reuse_model *model, uint64_t now);
size_t reuse_model_bytes(void);

void reuse_model_arrive(struct reuse_model *model, unsigned class_id, uint64_t now);
void reuse_model_depart(struct reuse_model *model, unsigned class_id, uint64_t now, uint32_t age,
                        bool was_wanted);
/* A part of a node's branch was wanted. The node stays. */
void reuse_model_credit(struct reuse_model *model, unsigned class_id, uint64_t now, uint32_t age,
                        float share);
/* The age at which something had to go. It sets how soon old lessons fade. */
void reuse_model_note_lifetime(struct reuse_model *model, uint32_t age);

/* Whether most of the ends that were wanted were younger than this. */
bool reuse_model_is_long_pause(const struct reuse_model *model, uint32_t age);
/* The hits for each tick of keeping it, over the best time to keep it for. */
float reuse_model_rate(const struct reuse_model *model, unsigned class_id, uint32_t age);

#endif
