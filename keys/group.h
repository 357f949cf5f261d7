/* One group of a layout, and what it needs at a boundary for a hit to end there. */
#ifndef CAIRN_KEYS_GROUP_H
#define CAIRN_KEYS_GROUP_H

#include "base/macros.h"

#include <stdbool.h>

enum group_kind { GROUP_ATTENTION, GROUP_RECURRENT, GROUP_WINDOW, GROUP_CHUNKED, GROUP_BLOB };

/* What a group needs to resume at the token L. */
enum need_form {
    NEED_NOTHING,  /* it takes no part in hits */
    NEED_PREFIX,   /* every block from the start; a longer block or a tail may cover L */
    NEED_SNAPSHOT, /* the one object that ends at L */
    NEED_SPAN,     /* a block ends at L, and all blocks after hit_span_start() are present */
};

/* Lookups, eviction and cairnctl read this, and never the kind. */
struct group_need {
    enum need_form form;
    uint32_t back_tokens;      /* its blocks must cover this many tokens before L, */
    uint32_t restart_tokens;   /* or, unless this is 0, those since the last multiple of this */
    uint32_t lookahead_tokens; /* its objects must go on this far beyond L */
};

struct group {
    enum group_kind kind;
    bool lookahead;
    bool is_packed;        /* its objects may be stored in fewer bytes than their plain size */
    uint32_t block_tokens; /* 0 for a blob */
    uint32_t window_tokens;
    uint32_t chunk_tokens;
    uint32_t shards;
    uint32_t first_slot; /* a slot numbers one shard of one group within the layout */
    uint64_t bytes;      /* the plain size; 0: declared at open, or a blob */
    struct group_need need;
};

/* The one statement of each kind's needs (docs/layouts.md). layout_parse() stores it in `need`. */
static inline struct group_need group_need_of(const struct group *group, uint32_t align_tokens)
{
    uint32_t next_block = group->lookahead ? group->block_tokens : 0;
    switch (group->kind) {
    case GROUP_ATTENTION:
        return (struct group_need){.form = NEED_PREFIX,
                                   .back_tokens = UINT32_MAX,
                                   .lookahead_tokens = MIN(align_tokens, next_block)};
    case GROUP_RECURRENT:
        return (struct group_need){.form = NEED_SNAPSHOT};
    case GROUP_WINDOW:
        return (struct group_need){.form = NEED_SPAN,
                                   .back_tokens = group->window_tokens - 1,
                                   .lookahead_tokens = next_block};
    case GROUP_CHUNKED:
        return (struct group_need){.form = NEED_SPAN, .restart_tokens = group->chunk_tokens};
    case GROUP_BLOB:
        break;
    }
    return (struct group_need){.form = NEED_NOTHING};
}

#endif
