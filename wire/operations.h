/*
 * The operations of the protocol (docs/protocol.md), one row each. Every column is required, so a
 * row that lacks its role does not compile.
 *
 *   name     OP_<name>
 *   number   on the wire
 *   role     the least that may ask: ROLE_<role>
 *   route    what the server's network half does with the request: ROUTE_<route>
 *   handler  its steps beyond the connection: <handler>_handler, in server/ops/
 *   timing   the latency histogram that counts it: TIMED_<timing>
 *   flags    those that it may carry
 *   fields   of its body, in order (wire/requests.c)
 *
 * The wire format reads the name, number, flags and fields; server/operation.h explains the rest.
 */
#ifndef CAIRN_WIRE_OPERATIONS_H
#define CAIRN_WIRE_OPERATIONS_H

#define PUT_FLAG_NO_WAIT 1U
#define GET_FLAG_NO_USE 2U
#define SCOPE_FLAG_DRY_RUN 4U
#define LOOKUP_FLAG_HELD 8U    /* a survey holds the hit already */
#define PEERS_FLAG_CONFIRM 16U /* the news includes what a witness knows of the server */
#define TRACE_FLAG_LAST 32U
#define LOOKUP_FLAG_EVERY_BOUNDARY 64U /* the reply ends with a map of the resumable boundaries */
#define PUT_FLAG_ORIGINS 128U          /* tags and times follow the batch */
#define PIN_FLAG_IF_ABSENT 512U
#define DRAIN_FLAG_BEGIN 1024U
#define DRAIN_FLAG_RETIRE 2048U
#define SURVEY_FLAG_HOT_FORKS 4096U /* the reply names the chain's hot forks */
#define PIN_FLAG_NO_QUOTA 8192U

// clang-format off
#define OPERATIONS(X) \
    X(HELLO,          1, NONE,  HELLO,    no,            NEVER,  0, GREETING, VERSION, FEATURES, CLIENT_ID, TENANT, CLIENT_NAME, LATER_FIELDS) \
    X(PING,           2, READ,  STORE,    ping,          NEVER,  0, END) \
    X(GOODBYE,        3, NONE,  GOODBYE,  no,            NEVER,  0, END) \
    X(ATTACH,         4, READ,  ATTACH,   no,            NEVER,  0, TRANSPORT, MAPPING) \
    X(OPEN,           5, READ,  STORE,    open,          NEVER,  0, LAYOUT_JSON, SIZES) \
    X(LOOKUP,         6, READ,  STORE,    lookup,        LOOKUP, LOOKUP_FLAG_HELD | LOOKUP_FLAG_EVERY_BOUNDARY, FINGERPRINT, FLAGS, HOLD_MS, LIMIT_TOKENS, CHAIN, ENGINE_REQUEST) \
    X(RELEASE_HOLD,   7, READ,  STORE,    release_hold,  NEVER,  0, FINGERPRINT, HOLD) \
    X(EXISTS,         8, READ,  STORE,    exists,        EXISTS, 0, FINGERPRINT, HOLD_MS, BATCH) \
    X(RELEASE,        9, READ,  STORE,    release,       NEVER,  0, FINGERPRINT, BATCH) \
    X(STAT,          10, READ,  STORE,    stat,          NEVER,  0, FINGERPRINT, BATCH) \
    X(DELETE,        11, WRITE, STORE,    delete,        NEVER,  0, FINGERPRINT, BATCH) \
    X(PURGE,         12, ADMIN, STORE,    scope_job,     NEVER,  0, FINGERPRINT) \
    X(FLUSH,         13, WRITE, STORE,    flush,         FLUSH,  0, FINGERPRINT, RECEIPTS) \
    X(GET,           14, READ,  TRANSFER, get,           GET,    GET_FLAG_NO_USE, FINGERPRINT, FLAGS, WAIT_MS, SIZED_BATCH) \
    X(PUT,           15, WRITE, TRANSFER, put,           PUT,    PUT_FLAG_NO_WAIT | PUT_FLAG_ORIGINS, FINGERPRINT, FLAGS, WAIT_MS, START_SEQUENCE, SIZED_BATCH, ORIGINS, PACKED_SIZES) \
    X(FINISH,        16, READ,  TICKET,   finish,        NEVER,  0, TICKET, SEGMENTS) \
    X(ABORT,         17, READ,  TICKET,   abort,         NEVER,  0, TICKET) \
    X(STATUS,        18, READ,  STORE,    status,        NEVER,  0, END) \
    X(LAYOUTS,       19, READ,  STORE,    layouts,       NEVER,  0, CURSOR) \
    X(LIST,          20, READ,  STORE,    list,          NEVER,  0, FINGERPRINT, CURSOR) \
    X(MOVE,          21, READ,  TICKET,   no,            NEVER,  0, TICKET, SEGMENTS) \
    X(AWAIT_HIT,     22, READ,  AWAIT,    await,         NEVER,  0, FINGERPRINT, TOKENS, LIMIT_TOKENS, CHAIN) \
    X(AWAIT_OBJECTS, 23, READ,  AWAIT,    await,         NEVER,  0, FINGERPRINT, BATCH) \
    X(CANCEL,        24, READ,  STORE,    cancel,        NEVER,  0, ID) \
    X(PROVE,         25, NONE,  PROVE,    no,            NEVER,  0, ID, NONCE, PROOF) \
    X(TENANTS,       26, READ,  STORE,    tenants,       NEVER,  0, END) \
    X(LOOKUPS,       27, READ,  STORE,    lookups,       NEVER,  0, END) \
    X(FIND_REQUEST,  54, READ,  STORE,    find_request,  NEVER,  0, CURSOR, ENGINE_REQUEST) \
    X(EXPLAIN,       28, READ,  STORE,    explain,       NEVER,  0, LAYOUT_JSON, LIMIT_TOKENS, CHAIN) \
    X(BOUNDARIES,    29, READ,  STORE,    boundaries,    NEVER,  0, FINGERPRINT, CURSOR) \
    X(PURGE_SCOPE,   30, ADMIN, STORE,    scope_job,     NEVER,  SCOPE_FLAG_DRY_RUN, FINGERPRINT, FLAGS, SCOPE, HASH) \
    X(PIN,           31, ADMIN, STORE,    scope_job,     NEVER,  SCOPE_FLAG_DRY_RUN, FINGERPRINT, FLAGS, SCOPE, HASH) \
    X(UNPIN,         32, ADMIN, STORE,    scope_job,     NEVER,  SCOPE_FLAG_DRY_RUN, FINGERPRINT, FLAGS, SCOPE, HASH) \
    X(ACTIVITY,      33, READ,  STORE,    activity,      NEVER,  0, END) \
    X(TRACE,         34, ADMIN, STORE,    trace,         NEVER,  TRACE_FLAG_LAST, FLAGS, ID, FINGERPRINT) \
    X(REMOVALS,      35, READ,  STORE,    removals,      NEVER,  0, FINGERPRINT, ID, CURSOR) \
    X(AWAIT_REMOVAL, 36, READ,  AWAIT,    await_removal, NEVER,  0, FINGERPRINT, ID, CURSOR) \
    X(PURGE_TAGS,    37, ADMIN, STORE,    tenant_purge,  NEVER,  SCOPE_FLAG_DRY_RUN, FLAGS, TAGS) \
    X(PURGE_TENANT,  38, ADMIN, STORE,    tenant_purge,  NEVER,  SCOPE_FLAG_DRY_RUN, FLAGS) \
    X(SURVEY,        40, READ,  STORE,    survey,        NEVER,  LOOKUP_FLAG_EVERY_BOUNDARY | SURVEY_FLAG_HOT_FORKS, FINGERPRINT, HOLD_MS, HOLD_TAG, NEWEST_JOIN, LIMIT_TOKENS, CHAIN, OPTIONAL_FLAGS) \
    X(ASSIGN,        41, WRITE, STORE,    assign,        NEVER,  0, FINGERPRINT, ID, MEMBER_IDS, CHAIN) \
    X(HOT_FORKS,     53, READ,  STORE,    hot_forks,     NEVER,  0, FINGERPRINT, FORKS, CHAIN) \
    X(PEERS,         42, READ,  STORE,    peers,         NEVER,  0, FLAGS) \
    X(RECORD_PEERS,  43, WRITE, STORE,    record_peers,  NEVER,  PEERS_FLAG_CONFIRM, FLAGS, PEERS) \
    X(FORGET_PEERS,  44, ADMIN, STORE,    record_peers,  NEVER,  0, PEERS) \
    X(SET_PIN,       45, WRITE, STORE,    named_pin,     NEVER,  PIN_FLAG_IF_ABSENT | PIN_FLAG_NO_QUOTA, FINGERPRINT, FLAGS, PIN_NAME, DURATION_S, TOKENS, CHAIN) \
    X(RENEW_PIN,     46, WRITE, STORE,    named_pin,     NEVER,  PIN_FLAG_NO_QUOTA, FINGERPRINT, FLAGS, PIN_NAME, DURATION_S) \
    X(RELEASE_PIN,   47, WRITE, STORE,    named_pin,     NEVER,  0, FINGERPRINT, PIN_NAME) \
    X(PINS,          48, READ,  STORE,    pins,          NEVER,  0, FINGERPRINT, CURSOR) \
    X(DRAIN,         49, ADMIN, STORE,    drain,         NEVER,  DRAIN_FLAG_BEGIN | DRAIN_FLAG_RETIRE | SCOPE_FLAG_DRY_RUN, FLAGS, MEMBER_IDS) \
    X(PIN_ENDS,      50, READ,  STORE,    pin_ends,      NEVER,  0, FINGERPRINT, CURSOR, HASH) \
    X(PIN_AT_END,    51, ADMIN, STORE,    pin_at_end,    NEVER,  0, FINGERPRINT, ID, CURSOR, HASH) \
    X(FIND_PIN,      52, READ,  STORE,    find_pin,      NEVER,  0, FINGERPRINT, PIN_NAME) \
    X(MOVE_PIN,      55, ADMIN, STORE,    named_pin,     NEVER,  0, FINGERPRINT, CURSOR, PIN_NAME, DURATION_S, TOKENS, CHAIN)
// clang-format on

enum op {
#define X(name, number, ...) OP_##name = (number),
    OPERATIONS(X)
#undef X
};

#endif
