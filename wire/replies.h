/*
 * The bodies of replies that have more than one field (docs/protocol.md). A parser that meets bad
 * input fails its reader, and ignores what follows the fields that it knows.
 */
#ifndef CAIRN_WIRE_REPLIES_H
#define CAIRN_WIRE_REPLIES_H

#include "base/address.h"
#include "base/spans.h"
#include "keys/hit.h"
#include "wire/auth.h"
#include "wire/objects.h"

/* The body of a reply whose status is not CAIRN_OK. */
void read_reason(struct reader *in, struct error *reason);

struct hello_reply {
    uint32_t version;
    uint64_t features;
    uint64_t boot_id;
    uint64_t pool_bytes;
    uint64_t batch_bytes; /* the most that one get or put is granted, unless one object is larger */
    bool has_challenge;
    struct nonce challenge;
    uint64_t member_id;  /* 0: the server has joined no cluster */
    uint64_t reached_at; /* endpoint_digest() of the server's end of the connection; 0: unknown */
};

/* Of an IP address and port. */
uint64_t endpoint_digest(const struct endpoint *endpoint);

void write_hello_reply(struct writer *out, const struct hello_reply *reply);
void read_hello_reply(struct reader *in, struct hello_reply *reply);

#define SERVER_RAILS_MAX 64

struct attach_reply {
    uint64_t token; /* mapped: the mapping's id; RDMA: the secret that the queue pair presents */
    uint16_t port;  /* RDMA: where the queue pair connects */
    uint32_t rail_count;
    struct ip rails[SERVER_RAILS_MAX]; /* RDMA: the server's NICs, as rails 1 and up */
};

void write_attach_reply(struct writer *out, const struct attach_reply *reply);
void read_attach_reply(struct reader *in, struct attach_reply *reply);

struct lookup_reply {
    uint32_t tokens;
    uint32_t attention_tokens;
    uint64_t hold;
    uint32_t run_count;
    struct run runs[HIT_RUNS_MAX];
    struct slice empty_slots; /* a bit for each slot that has no objects; may be cut short */
    struct slice resumable;   /* empty, until read_resumable() fills it in */
};

void write_lookup_reply(struct writer *out, const struct lookup_reply *reply);
void read_lookup_reply(struct reader *in, struct lookup_reply *reply);

/* Follows a lookup reply, in the reply to a survey. */
struct survey_reply {
    struct known_prefix known_prefix;
    uint64_t load_bytes;
    uint64_t capacity_bytes;
    uint64_t sequence;
    uint64_t newest_join; /* the highest that a client has told the server */
};

void write_survey_reply(struct writer *out, const struct survey_reply *reply);
void read_survey_reply(struct reader *in, struct survey_reply *reply);

/* Ends the reply to a lookup or survey that has LOOKUP_FLAG_EVERY_BOUNDARY. keys/hit.h has the
 * meaning of the bits. */
void write_resumable(struct writer *out, struct slice resumable);
void read_resumable(struct reader *in, struct slice *resumable);

/* Starts the reply to every request with a batch, and to a finish. */
struct results {
    struct slice statuses; /* a byte for each object */
    struct slice reason;   /* why the first refused object was refused */
};

void write_results(struct writer *out, const uint8_t *statuses, uint32_t count, const char *reason);
/* Fails unless there are `count` statuses. */
void read_results(struct reader *in, uint32_t count, struct results *results);

/* Follows the results of a get or put. */
struct grant {
    uint64_t ticket; /* 0: there is nothing to finish */
    uint64_t start_sequence;
    bool has_waited; /* for room */
};

/* `ranges` lie in the pool at `pool`. NULL sends none. */
void write_grant(struct writer *out, const struct grant *grant, const struct spans *ranges,
                 const uint8_t *pool);
/* Fails on a range outside the pool. */
void read_grant(struct reader *in, struct grant *grant, struct spans *ranges, uint8_t *pool,
                uint64_t pool_bytes);

#endif
