/* The bodies of requests (docs/protocol.md). */
#ifndef CAIRN_WIRE_REQUESTS_H
#define CAIRN_WIRE_REQUESTS_H

#include "base/spans.h"
#include "keys/receipt.h"
#include "wire/auth.h"
#include "wire/frame.h"
#include "wire/objects.h"

#define REMOTE_SEGMENTS_MAX 1048576
#define PURGE_TAGS_MAX 4096

enum transport_id {
    TRANSPORT_NONE = 0,
    TRANSPORT_STREAM = 1,
    TRANSPORT_MAPPED = 2,
    TRANSPORT_RDMA = 3
};

#define FEATURE_RECEIPTS UINT64_C(1)
#define FEATURE_PROMPT_LENGTH UINT64_C(2)  /* a batch may have `prompt_hashes` */
#define FEATURE_EVERY_BOUNDARY UINT64_C(4) /* the server knows LOOKUP_FLAG_EVERY_BOUNDARY */
#define FEATURE_TAGS UINT64_C(16)          /* the server knows PUT_FLAG_ORIGINS */
#define FEATURE_TENANT UINT64_C(32)        /* a greeting may name the tenant to act for */
#define FEATURE_DRAIN UINT64_C(64)         /* the client repeats every delete in a cluster */
#define FEATURE_PLACEMENT UINT64_C(128)    /* hot forks, and a greeting's `reached_at` */
#define FEATURE_NAMES UINT64_C(256)        /* of clients, and the ids of engines' requests */
#define ALL_FEATURES                                                                               \
    (FEATURE_RECEIPTS | FEATURE_PROMPT_LENGTH | FEATURE_EVERY_BOUNDARY | FEATURE_TAGS |            \
     FEATURE_TENANT | FEATURE_DRAIN | FEATURE_PLACEMENT | FEATURE_NAMES)

/* The fields of all requests. Each operation uses a few, which operations.h lists. */
struct request_body {
    uint32_t version;
    uint32_t transport; /* enum transport_id */
    uint64_t features;
    uint64_t client_id;          /* with FEATURE_RECEIPTS */
    struct slice tenant;         /* with FEATURE_TENANT; empty: the secret's own */
    struct slice client_name;    /* with FEATURE_NAMES */
    struct slice engine_request; /* the id of the request that a lookup is for, or empty */
    bool has_receipts;
    struct slice receipts; /* struct receipt, unaligned */
    union {
        uint64_t mapping; /* mapped: an earlier connection's, or 0 for a new one */
        uint64_t rail;    /* RDMA: from 1, or 0 for the address of the connection */
    };
    struct fingerprint fingerprint;
    uint32_t flags;
    uint32_t hold_ms;
    uint32_t wait_ms;
    uint32_t tokens;
    uint32_t duration_s;
    struct slice pin_name;
    int64_t limit_tokens;
    union {
        uint64_t id;
        uint64_t request_id; /* CANCEL */
        uint64_t secret_id;  /* PROVE */
        uint64_t member_id;  /* ASSIGN */
    };
    struct nonce nonce;
    struct proof proof;
    uint64_t hold;
    uint64_t start_sequence;
    uint64_t ticket;
    uint64_t cursor;
    uint32_t scope; /* enum cairn_scope */
    uint16_t hold_tag;
    struct slice hash;
    uint64_t newest_join;
    struct slice member_ids;
    struct slice tags;      /* uint64_t, unaligned */
    struct slice hot_forks; /* cluster/placement/hot_forks.h */
    struct slice peers;     /* cluster/peer_list.h */
    struct slice layout_json;
    struct cairn_chain chain;
    struct batch batch;
    struct cairn_shard_size *sizes;
    uint32_t size_count;
    struct remote_segment *segments;
    uint32_t segment_count;
};

bool op_is_known(uint16_t op);
/* Whether the operation's body starts with a layout's fingerprint. */
bool op_names_layout(enum op op);
/* Those that it may have. */
uint32_t op_flags(enum op op);

void request_body_write(struct writer *out, enum op op, const struct request_body *body);
/* False if the bytes are malformed. The body borrows them, and is freed in either case. */
bool request_body_parse(struct request_body *body, enum op op, struct slice bytes);
void request_body_free(struct request_body *body);

#endif
