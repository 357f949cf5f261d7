/* The arguments and results of requests on objects. */
#ifndef CAIRN_STORAGE_TYPES_REQUESTS_H
#define CAIRN_STORAGE_TYPES_REQUESTS_H

#include "keys/batch.h"
#include "keys/receipt.h"

struct opening {
    struct tenant *tenant;
    /* Parsed, with its text in `json`. A new keyspace takes it over, and leaves NULL here. */
    struct layout *layout;
    const struct cairn_shard_size *sizes; /* only a writer's count */
    size_t size_count;
    bool is_writer; /* a reader evicts nothing, and writes nothing to the disk */
};

/* What became of each entry of a batch. The caller provides the statuses, and an empty reason. */
struct batch_results {
    uint8_t *statuses;
    struct error reason;    /* for the first entry that was refused */
    struct receipt receipt; /* of a put, for the entries that are CAIRN_OK */
};

struct scope {
    enum cairn_scope kind;
    struct slice hash; /* of the boundary */
    bool is_dry_run;   /* only the tally is made */
    /* Of a pin that another server had: the name of its end. NULL: it follows from the scope. */
    const uint64_t *pin_name;
};

/* What it points to must outlive the await. */
struct await_options {
    const struct batch *batch; /* waits until each entry has been present; or, if it is NULL, */
    const struct cairn_chain *chain; /* until a lookup of this chain and limit hits `tokens` */
    int64_t limit_tokens;
    uint32_t tokens; /* 0, or more than is possible: the most that is possible */
    void (*done)(void *context);
    void *context;
};

typedef void info_fn(void *context, const struct cairn_info *info, uint64_t tag);
typedef void boundary_fn(void *context, const struct cairn_boundary *boundary);
typedef void pin_end_fn(void *context, struct slice hash, uint64_t name);

#endif
