/*
 * Remembers recent deletes, so that they void the puts begun before them. A put that is older than
 * all that is remembered is voided too, to be safe. Each tenant has its own table, so that its
 * deletes never push another tenant's out.
 */
#ifndef CAIRN_STORAGE_INDEX_TOMBSTONES_H
#define CAIRN_STORAGE_INDEX_TOMBSTONES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOMBSTONES_MAX 131072 /* for each tenant */

struct tombstones {
    struct tombstone *by_key; /* in order of age */
    uint64_t forgotten_sequence;
    uint64_t dropped_sequence;   /* the last delete in any of the tenant's dropped layouts */
    uint64_t purge_sequence;     /* of the last purge of the whole tenant */
    uint64_t tag_purge_sequence; /* of the last by tags, or of the whole tenant */
};

void tombstones_add(struct tombstones *tombstones, uint64_t key, uint64_t sequence);
bool tombstones_void(const struct tombstones *tombstones, uint64_t key, uint64_t start_sequence);
/* For a purge of all the tenant's layouts: by these tags, or wholly if there are none. */
void tombstones_add_purge(struct tombstones *tombstones, const uint64_t *tags, size_t tag_count,
                          uint64_t sequence);
/* Whether such a purge voids a put with this tag. An untagged put may have any salt. */
bool tombstones_void_tag(const struct tombstones *tombstones, uint64_t tag,
                         uint64_t start_sequence);
void tombstones_clear(struct tombstones *tombstones);

#endif
