/* Loads objects from the disk into RAM, and checks them. Store thread only. */
#ifndef CAIRN_STORAGE_DISK_LOAD_H
#define CAIRN_STORAGE_DISK_LOAD_H

#include "storage/disk/disk_tier.h"

struct loader {
    const struct store_config *config;
    struct index *index;
    struct disk_tier *disk;
    struct load *by_object;
    uint32_t count; /* these two leave out the stuck ones */
    uint64_t loading_bytes;
    /* They have failed, but their drive may yet write to their RAM. */
    SLIST_HEAD(, load) stuck[DRIVES_MAX];
    uint32_t stuck_drives;
    struct read_job *next_read; /* gathers loads until it is full, or load_submit() starts it */
};

struct load_waiter {
    /* CAIRN_OK if the object is now in RAM. Runs inside the job's done(). */
    void (*done)(struct load_waiter *waiter, enum cairn_status status);
    LIST_ENTRY(load_waiter) link; /* LIST_REMOVE() cancels the wait */
};

/* For a durable object without RAM, when enough is free. False without memory. */
bool load_start(struct loader *loader, struct object *object);
/* Starts the reads that wait for others to join them. */
void load_submit(struct loader *loader);
/* Frees the RAM of the stuck loads whose drive has answered. Returns when to look again. */
uint64_t load_release_stuck(struct loader *loader, uint64_t now_ns);
/* For an object that is loading. */
void load_add_waiter(struct loader *loader, struct object *object, struct load_waiter *waiter);

#endif
