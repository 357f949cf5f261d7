/* The lookups that the server keeps for `cairnctl record`, from one TRACE request to the next. The
 * store thread owns them. */
#ifndef CAIRN_SERVER_STORE_RECORDINGS_H
#define CAIRN_SERVER_STORE_RECORDINGS_H

#include "base/vector.h"
#include "storage/store.h"

#include <stdatomic.h>

#define RECORDINGS_MAX 4
#define RECORDING_EVENTS_MAX 32768
#define RECORDING_DIGESTS_MAX 1048576
#define RECORDING_IDLE_MS 30000 /* one that nobody collects ends after this time */

/* Those of one event's hashes. The pages of all recordings share them. */
struct event_digests {
    atomic_uint references;
    bool is_computed;
    uint32_t count;
    uint64_t items[];
};

/* A lookup, or with 0 tokens a get or put. */
struct trace_event {
    uint64_t at_ns;
    uint32_t tokens;
    uint32_t possible_tokens;
    uint32_t hit_tokens;
    struct event_digests *digests;
};

/* What a recording has gathered since it was last collected. */
struct recorded_page {
    uint64_t run;          /* random; it changes if the recording has had to start again */
    uint64_t lookup_total; /* since its start, including those for which it had no room */
    uint64_t collected_ns;
    VECTOR(struct trace_event) events;
    size_t digest_total;
};

/* All zeros has none. */
struct recordings {
    size_t count;
    struct recording {
        uint64_t id;
        const struct tenant *tenant;
        struct fingerprint layout;
        struct recorded_page page;
    } all[RECORDINGS_MAX];
};

/* Starts the recording if it is new, and moves its page to the caller. The key has no page. */
enum cairn_status recordings_collect(struct recordings *recordings, const struct recording *key,
                                     bool is_last, struct recorded_page *page, struct error *error);
void recorded_page_free(struct recorded_page *page);
void recordings_free(struct recordings *recordings);

/*
 * Callers skip the next two while `count` is 0.
 *
 * A long chain would hold up the store thread, so its digests are returned without values. The
 * caller has the codec thread compute them, and then releases them. That thread works in order, so
 * it has the values when it renders their page. For any other lookup, the result is NULL.
 */
struct event_digests *recordings_note_lookup(struct recordings *recordings,
                                             const struct tenant *tenant,
                                             const struct layout *layout,
                                             const struct cairn_chain *chain, int64_t limit_tokens,
                                             const struct diagnosis *diagnosis);
/* Gets and puts show that an engine has acted on a lookup, so the next like it is a new request. */
void recordings_note_transfer(struct recordings *recordings, const struct tenant *tenant,
                              const struct layout *layout, const struct cairn_chain *chain);

/* From the chain's first hashes. */
void event_digests_compute(struct event_digests *digests, const struct cairn_chain *chain);
/* On any thread. It takes NULL. */
void event_digests_release(struct event_digests *digests);

#endif
