/*
 * libcairn: the client library of Cairn, a KV-cache store for hybrid models.
 *
 * Every function may be called from any thread. The library never prints, exits or installs a
 * signal handler. A function that fails leaves its reason in cairn_last_error().
 *
 * Functions that take `const struct cairn_options *` (NULL: the defaults) have a deadline, and
 * block unless the options name a queue. With a queue they return CAIRN_PENDING and later deliver
 * exactly one completion, or return anything else and deliver none; all that their arguments point
 * to, except the options, must stay valid until then. Once a call has returned or completed, in any
 * way, nothing touches its buffers. Buffers may lie in host memory or on any CUDA device.
 *
 * Structs that may grow start with `struct_bytes` or are allocated by the library. The others,
 * and all enum values, are fixed.
 */
#ifndef CAIRN_H
#define CAIRN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAIRN_API __attribute__((visibility("default")))

#define CAIRN_VERSION "0.2.0"

#define CAIRN_HASH_BYTES_MIN 8
#define CAIRN_HASH_BYTES_MAX 64
#define CAIRN_FINGERPRINT_BYTES 16
#define CAIRN_MESSAGE_BYTES 512

/* The outcome of a call or of one object. The numbers are also the wire protocol's. */
enum cairn_status {
    CAIRN_OK = 0,
    CAIRN_MISS = 1,           /* nothing is stored under the key */
    CAIRN_WRONG_SIZE = 2,     /* the buffer's size is not the object's */
    CAIRN_WRONG_POSITION = 3, /* misaligned, beyond the chain, or contradicts the prefix tree */
    CAIRN_WRONG_KEY = 4,      /* no such group or shard, or a hash of a wrong length */
    CAIRN_FULL = 5,           /* no room before the deadline */
    CAIRN_TOO_LARGE = 6,      /* the object can never fit in this server */
    CAIRN_VOIDED = 7,         /* a delete or purge overtook the put */
    CAIRN_CORRUPT = 8,        /* the disk's copy failed its checksum and was dropped */
    CAIRN_DISK_ERROR = 9,
    CAIRN_NO_DISK = 10,        /* the server has no disk tier */
    CAIRN_UNKNOWN_LAYOUT = 11, /* the server has no such layout */
    CAIRN_BAD_LAYOUT = 12,     /* not a valid layout, or its sizes contradict earlier ones */
    CAIRN_UNDECLARED = 13,     /* the shard's size is neither in the layout nor declared */
    CAIRN_INVALID = 14,        /* a bad argument */
    CAIRN_LIMIT = 15,          /* beyond one of the documented limits */
    CAIRN_UNSUPPORTED = 16,
    CAIRN_TIMEOUT = 17,
    CAIRN_CANCELLED = 18,
    CAIRN_UNAVAILABLE = 19, /* the server cannot be reached, or has stopped answering */
    CAIRN_PROTOCOL_ERROR = 20,
    CAIRN_NO_MEMORY = 21,
    CAIRN_SYSTEM_ERROR = 22,
    CAIRN_PENDING = 23,  /* an asynchronous call has started */
    CAIRN_AGAIN = 24,    /* on the wire only: send this object in another request */
    CAIRN_REPEATED = 25, /* the call with this id is already running */
    CAIRN_LATE = 26,     /* the call with this id has already finished or been cancelled */
    CAIRN_DENIED = 27,   /* a missing or wrong secret, a role too low, or an untrusted server */

    CAIRN_INCOMPLETE = 30, /* a delete, purge or search may not have reached every server */
};

/* The library's version, which may be later than the CAIRN_VERSION compiled against. */
CAIRN_API const char *cairn_version(void);
/* A stable name such as "wrong_size", and a phrase for people. Neither is ever NULL. */
CAIRN_API const char *cairn_status_name(enum cairn_status status);
CAIRN_API const char *cairn_status_text(enum cairn_status status);
/* Why this thread's last call failed. After a batch that succeeded as a whole, why its first
 * object with a wrong size, position or key was refused, or "". */
CAIRN_API const char *cairn_last_error(void);
/* Frees what the library allocated for the caller, where a function says so. */
CAIRN_API void cairn_free(void *memory);

/*
 * For interpreters. While a call blocks this thread, it runs `check` there about every 40 ms. If
 * that returns nonzero, the call ends as a cancelled one does. NULL removes the check.
 */
typedef int cairn_interrupt_fn(void);
CAIRN_API void cairn_set_interrupt_check(cairn_interrupt_fn *check);

/* ---- Clients ---- */

struct cairn_client;

#define CAIRN_CONNECT_LAZY 1u       /* succeed with the server down; each call connects */
#define CAIRN_CONNECT_NO_MAPPING 2u /* over unix:, stream payloads instead of mapping the pool */

struct cairn_config {
    uint32_t struct_bytes;   /* sizeof(struct cairn_config) */
    uint32_t flags;          /* CAIRN_CONNECT_* */
    uint32_t timeout_ms;     /* each call's deadline; 0: 60 s */
    uint32_t threads;        /* threads that move one call's bytes; 0: one a core, at most 8 */
    const char *secret_file; /* may change later; NULL: $CAIRN_SECRET_FILE, else $CAIRN_SECRET */
    const char *tls_ca_file; /* NULL: $CAIRN_TLS_CA_FILE, else the system's authorities */
    const char *tenant;      /* NULL: the secret's own. Any other needs the role operator. */
    /* For reports and logs: up to 79 ASCII characters, without spaces. NULL: $CAIRN_CLIENT_NAME,
     * else PROGRAM@HOST. */
    const char *name;
};

/* `address` is unix:PATH, or tcp://, tls:// or rdma:// and HOST:PORT. NULL takes $CAIRN_SERVER,
 * else the default socket of a trusted local server. A cluster is etcd://HOST:PORT/NAME,
 * dns://NAME:PORT, or several addresses with commas between. `config` may be NULL. */
CAIRN_API enum cairn_status cairn_connect(const char *address, const struct cairn_config *config,
                                          struct cairn_client **client);
/* Makes the client's running and later calls fail with CAIRN_CANCELLED, so that a program can
 * collect its threads before cairn_close(). */
CAIRN_API void cairn_shutdown(struct cairn_client *client);
/* Cancels asynchronous calls and waits for them, then frees the client and its caches. No
 * blocking call may be running. Queues outlive the client. */
CAIRN_API void cairn_close(struct cairn_client *client);
/* How payloads move now: "mapped", "stream" or "rdma"; "none" while there is no connection. */
CAIRN_API const char *cairn_data_path(struct cairn_client *client);

/*
 * Registers long-lived host or GPU memory, such as an engine's pool, so that RDMA need not register
 * or stage it for each transfer. It must stay mapped until it is unregistered. Ranges may not
 * overlap.
 *
 * Register GPU memory before the engine serves. The first such call also page-locks the pool of a
 * server on this machine, at about 0.1 s a gigabyte. It succeeds without the server too.
 */
CAIRN_API enum cairn_status cairn_register(struct cairn_client *client, void *address,
                                           size_t bytes);
/* Fails with CAIRN_INVALID while an RDMA transfer uses the range. */
CAIRN_API enum cairn_status cairn_unregister(struct cairn_client *client, void *address);

/* ---- Options and asynchronous calls ---- */

struct cairn_queue;

/* For cairn_put(): never wait for room. The object may be evicted before it reaches the disk. */
#define CAIRN_NO_WAIT 1u
/* For cairn_lookup(): only ask. Hold nothing and read nothing from the disk. */
#define CAIRN_NO_HOLD 2u
/* For cairn_put() and cairn_get(): no queued GPU work uses the buffers, so wait for none. */
#define CAIRN_GPU_READY 4u
/* For cairn_get() and cairn_lookup(): the call does not count as a use, for eviction or in the
 * counters and reports. Such a lookup holds nothing. */
#define CAIRN_NO_USE 8u
/* For pins, unpins and all purges but cairn_purge(): check and count, and change nothing. */
#define CAIRN_DRY_RUN 16u
/* For cairn_lookup(): also list every boundary at which the prompt can resume. */
#define CAIRN_EVERY_BOUNDARY 32u

/* An object's tag says which salt went into its hash, so that a purge by salt can find it. */
#define CAIRN_TAG_NONE 0u    /* nobody has said */
#define CAIRN_TAG_NO_SALT 1u /* it is known to have none; all other tags are cairn_salt_tag()'s */

/* What a copy of an object keeps of the original. */
struct cairn_origin {
    uint64_t tag;
    uint64_t stored_at_s; /* Unix time. To a put, 0 and any time in the future mean now. */
};
/* For setting a named pin: if the name has a pin already, that one stays, and is the result. */
#define CAIRN_IF_ABSENT 512u
/* For setting or renewing a named pin: ignore the tenant's quota. It needs the role admin. */
#define CAIRN_NO_QUOTA 1024u
/* For cairn_purge_tags() and cairn_purge_tenant(): the caller knows that only one server is behind
 * each address that is a proxy's, or is translated. */
#define CAIRN_ONE_SERVER 2048u

struct cairn_options {
    uint32_t struct_bytes;     /* sizeof(struct cairn_options) */
    uint32_t flags;            /* of those above */
    uint32_t timeout_ms;       /* 0: the client's, plus `wait_ms` */
    uint32_t hold_ms;          /* 0: 30 s for cairn_lookup(), no hold for cairn_exists() */
    struct cairn_queue *queue; /* NULL: block */
    uint64_t id;               /* names the call in its queue; 0: it has no name */
    /*
     * How long to wait for what is not stored yet: cairn_lookup() for a hit of `wait_tokens` (0:
     * the longest that its limit allows), and cairn_get(), cairn_exists() and cairn_stat()
     * for all their objects. The call then goes ahead with what is there. In a queue, a waiting
     * call takes no thread.
     */
    uint32_t wait_ms;
    uint32_t wait_tokens;
    /*
     * Before it touches a buffer, a put or get waits for the CUevent, if one is given, and for the
     * work that the CUstream has at the time of the call. On a device that has buffers but not
     * that stream it waits for the default stream, unless there is an event.
     */
    void *cuda_stream;
    void *cuda_event;
    uint64_t tag; /* of a put's objects. A key that is already stored keeps its tag and its age. */
    /* NULL, or one for each object, and valid as long as the objects. cairn_stat() fills them in,
     * and a put takes them in place of `tag`. */
    struct cairn_origin *origins;
    /*
     * For a put whose buffers their owner may take back at any time. Each time that the put has
     * read some objects, and before they are published, it calls this on one of its threads. If
     * that returns 0, they are not published, and the put ends with CAIRN_CANCELLED.
     */
    int (*are_intact)(void *context);
    void *intact_context;
    /* NULL, or the id of the engine's request that a lookup is for, of which the server keeps 127
     * bytes for cairn_find_request(). It must be valid as long as the chain. */
    const char *request_id;
    /*
     * NULL, or the address of a NULL pointer. If a report, a page of a listing, cairn_stat() or a
     * dry run lacks members of a cluster, that pointer gets a JSON array with the `id`, `address`
     * and `error` of each. Free it with cairn_free(), also if the call has failed.
     */
    char **missing_members;
};

/* CAIRN_OPTIONS(.timeout_ms = 500) is a pointer to options, in C. */
#define CAIRN_OPTIONS(...)                                                                         \
    (&(struct cairn_options){.struct_bytes = sizeof(struct cairn_options), __VA_ARGS__})

struct cairn_completion {
    uint64_t id;
    enum cairn_status status;          /* what the blocking call would have returned */
    char message[CAIRN_MESSAGE_BYTES]; /* and what it would have left in cairn_last_error() */
};

/* A queue collects completions, of any number of clients. */
CAIRN_API enum cairn_status cairn_queue_create(struct cairn_queue **queue);
/* Cancels the queue's calls and waits until they have stopped. */
CAIRN_API void cairn_queue_destroy(struct cairn_queue *queue);
/* Readable while a completion waits. Poll it; never read or close it. */
CAIRN_API int cairn_queue_fd(const struct cairn_queue *queue);
/* Takes one completion, or returns CAIRN_TIMEOUT. 0 does not wait; a negative time has no end. */
CAIRN_API enum cairn_status cairn_queue_next(struct cairn_queue *queue, int32_t timeout_ms,
                                             struct cairn_completion *completion);

/*
 * Ids. A queue knows each id that is running, and the last 65,536 that have ended. A call with a
 * known id is the same call announced again: it starts nothing, keeps none of its arguments, and
 * returns CAIRN_REPEATED or CAIRN_LATE; or CAIRN_INVALID if it names other objects, or is a get
 * into other buffers. Each CAIRN_LATE is counted and logged, and changes no outcome.
 */

/* An id that this queue gives out once. It has the top bit set, which yours should not. */
CAIRN_API uint64_t cairn_queue_new_id(struct cairn_queue *queue);
/* CAIRN_OK and the call's one outcome, without taking its completion; CAIRN_PENDING while it runs;
 * CAIRN_MISS for an unknown id. It waits like cairn_queue_next(). */
CAIRN_API enum cairn_status cairn_queue_poll(struct cairn_queue *queue, uint64_t id,
                                             int32_t timeout_ms,
                                             struct cairn_completion *completion);
/* Asks a call to stop early. Its completion still comes, with any outcome, and only then are its
 * buffers the caller's again. CAIRN_LATE if it has ended. CAIRN_MISS for an unknown id, which from
 * now on counts as cancelled, so that an announcement that is still on its way starts nothing. */
CAIRN_API enum cairn_status cairn_queue_cancel(struct cairn_queue *queue, uint64_t id);
/* For a caller that has given up: cancels the call, waits until its buffers are free, and drops its
 * completion. CAIRN_LATE if there was one to drop, else CAIRN_OK. */
CAIRN_API enum cairn_status cairn_queue_abandon(struct cairn_queue *queue, uint64_t id);

/* Takes one line about each late event. It runs inside the call that was late, on its thread. */
typedef void cairn_log_fn(void *context, uint64_t id, const char *text);
CAIRN_API void cairn_queue_set_log(struct cairn_queue *queue, cairn_log_fn *log, void *context);

struct cairn_queue_counts {
    uint64_t running;
    uint64_t completed;  /* and not yet taken */
    uint64_t remembered; /* ids that have ended */
    uint64_t repeats;    /* since the queue's creation, like the next */
    uint64_t late_events;
    uint64_t reserved[3];
};

CAIRN_API void cairn_queue_count(struct cairn_queue *queue, struct cairn_queue_counts *counts);

/* ---- Layouts and chains ---- */

struct cairn_cache;

/* For a layout without `bytes`: the size of one shard's objects, or 0 if it has none. */
struct cairn_shard_size {
    uint32_t group;
    uint32_t shard;
    uint64_t bytes;
};

/* Opens the keyspace of a layout, given as JSON, and registers it if it is new. The client
 * repeats this by itself after a server restart. A lazy client succeeds with the server down. */
CAIRN_API enum cairn_status cairn_open(struct cairn_client *client, const char *layout_json,
                                       const struct cairn_shard_size *sizes, size_t size_count,
                                       const struct cairn_options *options,
                                       struct cairn_cache **cache);
/* Optional, since cairn_close() does it. No call on the cache may be unfinished. */
CAIRN_API void cairn_cache_close(struct cairn_cache *cache);
/* These strings live as long as the cache. The fingerprint is in lower-case hex, and the layout
 * is JSON with every default spelled out. */
CAIRN_API const char *cairn_cache_name(const struct cairn_cache *cache);
CAIRN_API const char *cairn_cache_fingerprint(const struct cairn_cache *cache);
CAIRN_API const char *cairn_cache_layout(const struct cairn_cache *cache);

/* A prompt's prefix hashes, end to end: hash i covers all tokens up to (i + 1) * unit_tokens. */
struct cairn_chain {
    const uint8_t *hashes;
    uint32_t hash_bytes;
    uint32_t count;
};

enum cairn_hash { CAIRN_HASH_SHA256 = 0, CAIRN_HASH_XXH3_128 = 1 };

/* Hashes tokens into a chain, dropping a partial unit. Free it with cairn_free(). XXH3 is not
 * safe where end users choose the tokens. */
CAIRN_API enum cairn_status cairn_chain_from_tokens(const struct cairn_cache *cache,
                                                    const uint32_t *tokens, size_t token_count,
                                                    const void *salt, size_t salt_bytes,
                                                    enum cairn_hash hash,
                                                    struct cairn_chain **chain);

/* A request without media, as its engine gets it. */
struct cairn_prompt {
    uint32_t struct_bytes; /* sizeof(struct cairn_prompt) */
    const uint32_t *tokens;
    size_t token_count;
    const void *salt;
    size_t salt_bytes;
    const char *extra_key; /* SGLang's, or NULL */
    const char *adapter;   /* NULL, SGLang's "NAME=PATH", or vLLM's "NAME=PATH#DIGEST" */
};

/* Gives the chain and the limit with which the layout's engine would look the prompt up. Free the
 * chain with cairn_free(). CAIRN_UNSUPPORTED if the layout does not say how its engine hashes, or
 * names a way that this library does not know. */
CAIRN_API enum cairn_status cairn_prompt_chain(const struct cairn_cache *cache,
                                               const struct cairn_prompt *prompt,
                                               struct cairn_chain **chain, int64_t *limit_tokens);

/* The tag for puts whose hashes have this salt: a digest, so that the server does not learn the
 * salt. An empty salt gives CAIRN_TAG_NO_SALT. */
CAIRN_API enum cairn_status cairn_salt_tag(const void *salt, size_t salt_bytes, uint64_t *tag);

/* ---- Objects ---- */

struct cairn_segment {
    void *address;
    size_t bytes;
};

/* One object of a batch. A call with a chain names it by `end_token`, and one without by `hash`. */
struct cairn_object {
    uint32_t group;
    uint32_t shard;
    uint32_t end_token;
    uint32_t hash_bytes;
    const uint8_t *hash;
    const struct cairn_segment *segments; /* its bytes, in order; for gets and puts only */
    uint32_t segment_count;
    enum cairn_status status; /* out */
    uint64_t moved_bytes;     /* out: 0 for a put of a key that was already stored */
};

/*
 * These take any number of objects, and a chain or NULL. They return CAIRN_OK when every object
 * got an answer, which its `status` holds. When the call fails as a whole, the objects that had
 * no answer yet carry the call's status.
 */
CAIRN_API enum cairn_status cairn_put(struct cairn_cache *cache, const struct cairn_chain *chain,
                                      struct cairn_object *objects, size_t count,
                                      const struct cairn_options *options);
/* The buffers of an object whose status is not CAIRN_OK are undefined. */
CAIRN_API enum cairn_status cairn_get(struct cairn_cache *cache, const struct cairn_chain *chain,
                                      struct cairn_object *objects, size_t count,
                                      const struct cairn_options *options);
/* It does not count as a use for eviction. With `hold_ms` it holds the objects that are present,
 * and reads them from the disk. */
CAIRN_API enum cairn_status cairn_exists(struct cairn_cache *cache, const struct cairn_chain *chain,
                                         struct cairn_object *objects, size_t count,
                                         const struct cairn_options *options);
/* Ends one hold of cairn_exists() on each object. */
CAIRN_API enum cairn_status cairn_release(struct cairn_cache *cache,
                                          const struct cairn_chain *chain,
                                          struct cairn_object *objects, size_t count,
                                          const struct cairn_options *options);
/* Durable when it returns. CAIRN_MISS marks the objects that were not there. */
CAIRN_API enum cairn_status cairn_delete(struct cairn_cache *cache, const struct cairn_chain *chain,
                                         struct cairn_object *objects, size_t count,
                                         const struct cairn_options *options);

#define CAIRN_INFO_IN_RAM 1u
#define CAIRN_INFO_ON_DISK 2u /* durable */
#define CAIRN_INFO_HELD 4u
#define CAIRN_INFO_PINNED 8u /* by cairn_pin() */
#define CAIRN_INFO_NAMED_PIN 16u

struct cairn_info {
    uint64_t bytes;
    uint64_t stored_at_s;  /* Unix time of the put */
    uint64_t checksum;     /* if it is on disk: XXH3-64 of the XXH3-64 of each MiB, little-endian */
    uint64_t packed_bytes; /* not 0: it is stored packed, as the bytes that `checksum` covers */
    uint32_t flags;        /* CAIRN_INFO_* */
    uint32_t gets;         /* since the put or the server's start; it stops at 2^24 - 1 */
    uint32_t group;
    uint32_t shard;
    uint32_t end_token; /* 0: bare, which is not linked into the prefix tree */
    uint8_t hash_bytes;
    uint8_t parent_bytes; /* 0: bare, or the first boundary of its prompt */
    uint8_t hash[CAIRN_HASH_BYTES_MAX];
    uint8_t parent[CAIRN_HASH_BYTES_MAX];
};

/* Fills infos[i] where objects[i] is present. It does not count as a use for eviction. */
CAIRN_API enum cairn_status cairn_stat(struct cairn_cache *cache, const struct cairn_chain *chain,
                                       struct cairn_object *objects, size_t count,
                                       struct cairn_info *infos,
                                       const struct cairn_options *options);

/* Returns once all that the layout stored before the call is durable. Fails once with
 * CAIRN_DISK_ERROR if anything that this client put into the layout since its last flush was lost
 * before it was durable: store it again. What was deleted is not lost. */
CAIRN_API enum cairn_status cairn_flush(struct cairn_cache *cache,
                                        const struct cairn_options *options);
/* Deletes every object of the layout, durably. `deleted` may be NULL. */
CAIRN_API enum cairn_status cairn_purge(struct cairn_cache *cache, uint64_t *deleted,
                                        const struct cairn_options *options);

/* ---- Paged caches ---- */

/* One layer of an engine's cache. Its page of block i is at `address + i * stride`. A page that is
 * a strided slice, such as one head of each token, has its `page_bytes` in rows of `row_bytes` that
 * start `row_stride` apart. For a contiguous page, both are 0. */
struct cairn_layer {
    void *address;
    size_t stride;
    size_t page_bytes;
    size_t row_bytes;
    size_t row_stride;
};

struct cairn_paged_buffer;

/* Describes one group's memory once, so that transfers need name only blocks. An object is a
 * block's pages, in the order of the layers. The memory must stay mapped while calls use it. */
CAIRN_API enum cairn_status cairn_paged_buffer_create(const struct cairn_layer *layers,
                                                      size_t layer_count, uint64_t block_count,
                                                      struct cairn_paged_buffer **buffer);
/* No call that uses it may be unfinished. */
CAIRN_API void cairn_paged_buffer_destroy(struct cairn_paged_buffer *buffer);

struct cairn_block {
    const struct cairn_paged_buffer *buffer;
    uint64_t id;
};

/* Like cairn_put() and cairn_get(), but blocks[i] takes the place of the segments of objects[i]. */
CAIRN_API enum cairn_status cairn_put_blocks(struct cairn_cache *cache,
                                             const struct cairn_chain *chain,
                                             struct cairn_object *objects, size_t count,
                                             const struct cairn_block *blocks,
                                             const struct cairn_options *options);
CAIRN_API enum cairn_status cairn_get_blocks(struct cairn_cache *cache,
                                             const struct cairn_chain *chain,
                                             struct cairn_object *objects, size_t count,
                                             const struct cairn_block *blocks,
                                             const struct cairn_options *options);

/* ---- Lookups ---- */

struct cairn_position {
    uint32_t group;
    uint32_t shard;
    uint32_t end_token;
};

struct cairn_hit {
    uint32_t tokens;           /* the longest prefix from which the model can resume */
    uint32_t attention_tokens; /* where attention blocks end: save a snapshot there */
    uint64_t hold;             /* for cairn_release_hold(); 0: nothing is held */
    size_t object_count;
    const struct cairn_position *objects; /* exactly what resuming needs */
    /* With CAIRN_EVERY_BOUNDARY: each token count above 0 from which the model can resume, in
     * ascending order. The last is `tokens`, and the hold covers only that one's objects. */
    size_t resumable_count;
    const uint32_t *resumable_tokens;
};

/* Finds the hit within `limit_tokens` (any number; it is clamped to the chain) and holds its
 * objects until they are released or the hold expires. Free `hit` with cairn_free(). */
CAIRN_API enum cairn_status cairn_lookup(struct cairn_cache *cache, const struct cairn_chain *chain,
                                         int64_t limit_tokens, const struct cairn_options *options,
                                         struct cairn_hit **hit);
/* Succeeds for a hold that has already ended. Any client may release any hold of the layout. */
CAIRN_API enum cairn_status cairn_release_hold(struct cairn_cache *cache, uint64_t hold,
                                               const struct cairn_options *options);

/* ---- Purging and pinning a part of the prefix tree ---- */

enum cairn_scope {
    CAIRN_SCOPE_LAYOUT = 0, /* everything; there is no hash */
    CAIRN_SCOPE_FROM = 1,   /* the boundary with the hash, and all that continues it */
    CAIRN_SCOPE_TO = 2,     /* the prefix that ends at that boundary */
};

/* The objects that a call has changed, or would change. */
struct cairn_tally {
    uint64_t objects;
    uint64_t bytes; /* as stored, which is after any packing */
};

/*
 * These need the role admin, and are durable when they return. An unknown boundary is CAIRN_MISS.
 * `tally` may be NULL.
 *
 * A purge deletes pinned objects too, voids the layout's puts begun before it, and does not take
 * CAIRN_SCOPE_TO. It gives CAIRN_INVALID, and deletes nothing, if the server cannot know what
 * continues the boundary: for a tail, or in a layout with bare objects.
 */
CAIRN_API enum cairn_status cairn_purge_scope(struct cairn_cache *cache, enum cairn_scope scope,
                                              const uint8_t *hash, size_t hash_bytes,
                                              const struct cairn_options *options,
                                              struct cairn_tally *tally);
/* Keeps the objects that are there now from eviction, with the prefix before them. Beyond the
 * server's limits it pins nothing, and fails with CAIRN_LIMIT. */
CAIRN_API enum cairn_status cairn_pin(struct cairn_cache *cache, enum cairn_scope scope,
                                      const uint8_t *hash, size_t hash_bytes,
                                      const struct cairn_options *options,
                                      struct cairn_tally *tally);
/* Undoes the pin of that scope, and leaves the others whole (docs/cairnctl.md). */
CAIRN_API enum cairn_status cairn_unpin(struct cairn_cache *cache, enum cairn_scope scope,
                                        const uint8_t *hash, size_t hash_bytes,
                                        const struct cairn_options *options,
                                        struct cairn_tally *tally);

/* ---- Following a layout's removals ---- */

/* An object that a server has stopped serving. Another server of a cluster may have a copy. */
struct cairn_removal {
    uint32_t group;
    uint32_t shard;
    uint32_t end_token; /* 0: bare */
    uint8_t hash_bytes;
    uint8_t hash[CAIRN_HASH_BYTES_MAX];
};

struct cairn_removals {
    /* Not 0: objects may have gone, or come back, that are not listed, so ask again about those
     * that matter. The first page says so too. */
    uint32_t has_lost;
    size_t count;
    const struct cairn_removal *removals; /* each server's are in order, the oldest first */
};

/* Gives the removals after `previous`, the last result, or NULL to begin now. It waits for none,
 * and only a count of 0 means that no more are ready. With CAIRN_NO_WAIT, for polling, it asks
 * no idle server. After a failure, use the same `previous`. Free each result with cairn_free(). */
CAIRN_API enum cairn_status cairn_read_removals(struct cairn_cache *cache,
                                                const struct cairn_removals *previous,
                                                const struct cairn_options *options,
                                                struct cairn_removals **next);

/* ---- Purging an end user or a tenant (docs/erasure.md) ---- */

/*
 * These cover all layouts of the client's tenant, and are otherwise like cairn_purge_scope(). The
 * `json`, for cairn_free(), is an array that says for each layout what was deleted, and how many
 * untagged objects are left.
 *
 * The first deletes the prompts with any of up to 4,096 tags. CAIRN_TAG_NONE stands for the prompts
 * that have no tag at all. The second needs a client whose config names its `tenant`.
 *
 * A proxy may hide servers. So through one, they purge the server that they reach and then fail
 * with CAIRN_INCOMPLETE, unless they have CAIRN_ONE_SERVER or etcd has named that server.
 */
CAIRN_API enum cairn_status cairn_purge_tags(struct cairn_client *client, const uint64_t *tags,
                                             size_t count, const struct cairn_options *options,
                                             char **json);
CAIRN_API enum cairn_status cairn_purge_tenant(struct cairn_client *client,
                                               const struct cairn_options *options, char **json);

/* ---- Named pins, which protect one hit from eviction for a time (docs/pins.md) ---- */

#define CAIRN_PIN_NAME_BYTES_MAX 128
#define CAIRN_PIN_BOUNDARIES_MAX 4
#define CAIRN_PIN_FOREVER 4294967295u

struct cairn_named_pin {
    uint64_t expires_at_s; /* Unix time on the server; 0: never */
    uint64_t objects;
    uint64_t bytes; /* as stored; other pins may share them */
    uint64_t reserved[2];
    uint32_t tokens;      /* of its hit */
    uint32_t remaining_s; /* at least 1, or CAIRN_PIN_FOREVER */
    /* The hashes at which its last objects end, one after the other. Only tails make it several. */
    uint8_t hash_bytes;
    uint8_t boundary_count;
    uint8_t boundaries[CAIRN_PIN_BOUNDARIES_MAX * CAIRN_HASH_BYTES_MAX];
    char name[CAIRN_PIN_NAME_BYTES_MAX + 1];
};

/*
 * These four need the role write. Each describes the pin in `pin`, which may be NULL. They change
 * nothing if they give CAIRN_MISS, for a lack of a hit or of a pin, or CAIRN_LIMIT, for a quota.
 *
 * The first pins what cairn_lookup() would find, and waits for it as that does. The pin takes the
 * place of any that has its name.
 */
CAIRN_API enum cairn_status cairn_set_pin(struct cairn_cache *cache, const char *name,
                                          const struct cairn_chain *chain, int64_t limit_tokens,
                                          uint32_t duration_s, const struct cairn_options *options,
                                          struct cairn_named_pin *pin);
/* The same without the prompt. It takes the boundaries and the tokens of a listed pin; or one
 * boundary and 0 tokens, for the hit that ends there. */
CAIRN_API enum cairn_status cairn_set_pin_at(struct cairn_cache *cache, const char *name,
                                             const struct cairn_chain *boundaries, uint32_t tokens,
                                             uint32_t duration_s,
                                             const struct cairn_options *options,
                                             struct cairn_named_pin *pin);
/* Makes the pin expire `duration_s` from now. */
CAIRN_API enum cairn_status cairn_renew_pin(struct cairn_cache *cache, const char *name,
                                            uint32_t duration_s,
                                            const struct cairn_options *options,
                                            struct cairn_named_pin *pin);
CAIRN_API enum cairn_status cairn_release_pin(struct cairn_cache *cache, const char *name,
                                              const struct cairn_options *options,
                                              struct cairn_named_pin *pin);

struct cairn_pin_page {
    uint64_t cursor;
    size_t count;
    const struct cairn_named_pin *pins;
};

/* Like cairn_list(), for the layout's named pins. */
CAIRN_API enum cairn_status cairn_list_pins(struct cairn_cache *cache, uint64_t cursor,
                                            const struct cairn_options *options,
                                            struct cairn_pin_page **page);

/* ---- Inspection ---- */

struct cairn_page {
    uint64_t cursor; /* of the next page; 0 after the last */
    size_t count;    /* may be 0 on any page */
    const struct cairn_info *infos;
    const uint64_t *tags; /* one for each info */
};

/* Lists the layout's objects, from cursor 0. An object that is there from the first page to the
 * last is listed exactly once. Free `page` with cairn_free(). */
CAIRN_API enum cairn_status cairn_list(struct cairn_cache *cache, uint64_t cursor,
                                       const struct cairn_options *options,
                                       struct cairn_page **page);
/* The server's limits, use and counters as a JSON object. Free `json` with cairn_free(). */
CAIRN_API enum cairn_status cairn_server_status(struct cairn_client *client,
                                                const struct cairn_options *options, char **json);
/* Counters, latency histograms and clients as a JSON object: the whole server's for an admin, and
 * else the tenant's. Free `json` with cairn_free(). */
CAIRN_API enum cairn_status cairn_server_activity(struct cairn_client *client,
                                                  const struct cairn_options *options, char **json);
/* The server's layouts and their use as a JSON array. Free `json` with cairn_free(). */
CAIRN_API enum cairn_status cairn_server_layouts(struct cairn_client *client,
                                                 const struct cairn_options *options, char **json);
/* A cluster's servers as a JSON array, each with its state and status. A single server is an array
 * of one. Free `json` with cairn_free(). */
CAIRN_API enum cairn_status cairn_members(struct cairn_client *client,
                                          const struct cairn_options *options, char **json);
/* Gives up an absent member, by its id or its address, so that deletes no longer wait for it. If it
 * comes back all the same, it drops its objects first. It needs the role admin, and takes 2 s. */
CAIRN_API enum cairn_status cairn_forget_member(struct cairn_client *client, const char *id,
                                                const struct cairn_options *options);

/* The caller's tenant and what it takes, or for an admin all tenants, as a JSON array. */
CAIRN_API enum cairn_status cairn_server_tenants(struct cairn_client *client,
                                                 const struct cairn_options *options, char **json);
/* The tenant's latest lookups, newest first, each with why it missed, as a JSON array. */
CAIRN_API enum cairn_status cairn_server_lookups(struct cairn_client *client,
                                                 const struct cairn_options *options, char **json);
/* Likewise the latest 256 on each server whose `request_id` is this, or has this between dashes or
 * underscores. A server keeps about 100,000 lookups with an id. If it finds none and lacks members
 * of a cluster, it fails with CAIRN_INCOMPLETE. */
CAIRN_API enum cairn_status cairn_find_request(struct cairn_client *client, const char *request_id,
                                               const struct cairn_options *options, char **json);
/* For `cairnctl record`: the layout's lookups since the last call with this `id`, as a JSON array
 * with an item for each server (docs/protocol.md). The first call starts the recording, and one
 * with `is_last` ends it. It needs the role admin. */
CAIRN_API enum cairn_status cairn_server_trace(struct cairn_client *client, const char *layout_json,
                                               uint64_t id, int is_last,
                                               const struct cairn_options *options, char **json);
/* What cairn_lookup() would find and why, as a JSON object. It changes nothing: it counts as no
 * use, links no object and registers no layout. Free the `json` of these four with cairn_free().
 */
CAIRN_API enum cairn_status cairn_explain(struct cairn_client *client, const char *layout_json,
                                          const struct cairn_chain *chain, int64_t limit_tokens,
                                          const struct cairn_options *options, char **json);

/* A node of the prefix tree. It may have no objects, if one below it has. */
struct cairn_boundary {
    uint64_t whole_groups; /* a bit for each group that has all its shards here */
    uint64_t bytes;        /* as stored, which is after any packing */
    double worth; /* of the prefix that ends here, beside the server's others; 0: not known */
    uint64_t reserved;
    uint32_t objects;
    uint32_t pinned_objects;
    uint32_t end_token; /* 0: not linked into the prefix tree */
    uint8_t hash_bytes;
    uint8_t parent_bytes;
    uint8_t hash[CAIRN_HASH_BYTES_MAX];
    uint8_t parent[CAIRN_HASH_BYTES_MAX];
};

struct cairn_boundary_page {
    uint64_t cursor;
    size_t count;
    const struct cairn_boundary *boundaries;
};

/* Like cairn_list(), for the layout's boundaries. A cluster lists one for each server that has it.
 */
CAIRN_API enum cairn_status cairn_list_boundaries(struct cairn_cache *cache, uint64_t cursor,
                                                  const struct cairn_options *options,
                                                  struct cairn_boundary_page **page);

struct cairn_path {
    /* For host memory "mapped", "stream" or "rdma". For GPU memory "cuda-dma" (to and from the
     * mapped pool), "dma-buf" or "peermem" (direct RDMA), or "staged" (through host memory). */
    char name[16];
    char reason[CAIRN_MESSAGE_BYTES];
};

/* How the bytes of a buffer at `address` would move now, and why. */
CAIRN_API enum cairn_status cairn_explain_path(struct cairn_client *client, const void *address,
                                               const struct cairn_options *options,
                                               struct cairn_path *path);
/* The CUDA device that the address lies on, or -1 if libcairn takes it for host memory. */
CAIRN_API int cairn_gpu_device(const void *address);
/* What the client itself has in use, as a JSON object. Free `json` with cairn_free(). */
CAIRN_API enum cairn_status cairn_client_status(struct cairn_client *client, char **json);

#ifdef __cplusplus
}
#endif

#endif
