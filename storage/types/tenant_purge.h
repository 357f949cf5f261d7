/* A purge that covers all layouts of one tenant. */
#ifndef CAIRN_STORAGE_TYPES_TENANT_PURGE_H
#define CAIRN_STORAGE_TYPES_TENANT_PURGE_H

#include "base/vector.h"
#include "storage/types/flush_waiter.h"
#include "storage/types/tenancy.h"

/* What it has found in one layout. */
struct layout_purge {
    struct layout *layout; /* for layout_free() */
    struct cairn_tally deleted;
    /* What is left, in the prompts of which no object has a tag. Bare objects are of no prompt. */
    uint64_t untagged_objects;
    uint64_t untagged_prompts;
};

/* The caller owns it, and it must not move until its wait has ended or is cancelled. */
struct tenant_purge {
    struct flush_waiter waiter;
    struct slice tags; /* uint64_t, unaligned; none: all objects. Read only at the start. */
    bool is_dry_run;
    VECTOR(struct layout_purge) layouts; /* in which it has found anything; the caller frees them */
};

#endif
