/* Recordings of lookups. */
#include "server/store/recordings.h"

#include "base/clock.h"
#include "base/system.h"
#include "base/xxh3.h"

/* A transfer may end this many alignments after the hit that it belongs to: one for a lookahead,
 * and one for a prompt whose last token ends a block. */
#define TRANSFER_OVERHANG 2

#define STORE_THREAD_DIGESTS_MAX 16384

static struct event_digests *event_digests_create(uint32_t count)
{
    struct event_digests *digests = malloc(sizeof *digests + count * sizeof *digests->items);
    if (digests)
        *digests = (struct event_digests){.references = 1, .count = count};
    return digests;
}

/* From every `stride`th hash of the chain, starting with `first`. */
static void compute_strided(struct event_digests *digests, const struct cairn_chain *chain,
                            size_t first, size_t stride)
{
    for (size_t i = 0; i < digests->count; i++)
        digests->items[i] = XXH3_64bits(chain->hashes + (first + i * stride) * chain->hash_bytes,
                                        chain->hash_bytes);
    digests->is_computed = true;
}

void event_digests_compute(struct event_digests *digests, const struct cairn_chain *chain)
{
    compute_strided(digests, chain, 0, 1);
}

void event_digests_release(struct event_digests *digests)
{
    if (digests && --digests->references == 0)
        free(digests);
}

void recorded_page_free(struct recorded_page *page)
{
    VECTOR_FOREACH (event, &page->events)
        event_digests_release(event->digests);
    VECTOR_FREE(&page->events);
}

static void end_recording(struct recordings *recordings, struct recording *recording)
{
    recorded_page_free(&recording->page);
    *recording = recordings->all[--recordings->count];
}

void recordings_free(struct recordings *recordings)
{
    while (recordings->count > 0)
        end_recording(recordings, recordings->all);
}

static void end_idle(struct recordings *recordings, uint64_t now_ns)
{
    for (size_t i = recordings->count; i-- > 0;) {
        if (now_ns - recordings->all[i].page.collected_ns > RECORDING_IDLE_MS * NS_PER_MS)
            end_recording(recordings, &recordings->all[i]);
    }
}

static bool covers(const struct recording *recording, const struct tenant *tenant,
                   const struct fingerprint *layout)
{
    return recording->tenant == tenant && memcmp(&recording->layout, layout, sizeof *layout) == 0;
}

enum cairn_status recordings_collect(struct recordings *recordings, const struct recording *key,
                                     bool is_last, struct recorded_page *page, struct error *error)
{
    uint64_t now_ns = monotonic_ns();
    end_idle(recordings, now_ns);
    struct recording *recording = recordings->all;
    struct recording *end = recordings->all + recordings->count;
    while (recording < end &&
           !(recording->id == key->id && covers(recording, key->tenant, &key->layout)))
        recording++;
    if (recording == end) {
        if (recordings->count == RECORDINGS_MAX)
            return FAIL(error, CAIRN_LIMIT, "the server makes at most %d recordings at a time",
                        RECORDINGS_MAX);
        recordings->all[recordings->count++] = *key;
        recording->page.run = random_u64() >> 1;
    }
    recording->page.collected_ns = now_ns;
    *page = recording->page;
    recording->page = (struct recorded_page){
        .run = page->run, .lookup_total = page->lookup_total, .collected_ns = now_ns};
    if (is_last)
        end_recording(recordings, recording);
    return CAIRN_OK;
}

static bool has_room(const struct recorded_page *page, uint32_t digest_count)
{
    return page->events.count < RECORDING_EVENTS_MAX &&
           page->digest_total + digest_count <= RECORDING_DIGESTS_MAX;
}

/* Returns the event's digests for the caller to compute and release, or NULL if no page has room.
 */
static struct event_digests *note(struct recordings *recordings, const struct tenant *tenant,
                                  const struct layout *layout, struct trace_event event,
                                  uint32_t digest_count)
{
    event.at_ns = monotonic_ns();
    end_idle(recordings, event.at_ns);
    for (struct recording *at = recordings->all; at < recordings->all + recordings->count; at++) {
        if (!covers(at, tenant, &layout->fingerprint))
            continue;
        at->page.lookup_total += event.tokens > 0;
        if (!has_room(&at->page, digest_count))
            continue;
        if (!event.digests)
            event.digests = event_digests_create(digest_count);
        if (event.digests && VECTOR_PUSH(&at->page.events, event)) {
            event.digests->references++;
            at->page.digest_total += digest_count;
        }
    }
    return event.digests;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyzer cannot follow an atomic count. */
struct event_digests *recordings_note_lookup(struct recordings *recordings,
                                             const struct tenant *tenant,
                                             const struct layout *layout,
                                             const struct cairn_chain *chain, int64_t limit_tokens,
                                             const struct diagnosis *diagnosis)
{
    /* An engine's limit is its prompt's length less one. A limit far beyond the chain is not. */
    uint32_t unit = layout->unit_tokens;
    uint32_t within = diagnosis->limit_tokens;
    if (unit == 0)
        return NULL;
    bool is_length = limit_tokens >= 0 && limit_tokens / unit == within / unit;
    uint32_t limit = (uint32_t)MIN(is_length ? limit_tokens : within, TOKENS_MAX - 1);
    struct trace_event event = {.tokens = limit + 1,
                                .possible_tokens = MIN(diagnosis->possible_tokens, limit),
                                .hit_tokens = diagnosis->hit_tokens};
    struct event_digests *digests = note(recordings, tenant, layout, event, limit / unit);
    if (!digests || digests->count > STORE_THREAD_DIGESTS_MAX)
        return digests;
    event_digests_compute(digests, chain);
    event_digests_release(digests);
    return NULL;
}

void recordings_note_transfer(struct recordings *recordings, const struct tenant *tenant,
                              const struct layout *layout, const struct cairn_chain *chain)
{
    if (layout->unit_tokens == 0 || layout->align_tokens == 0)
        return;
    size_t stride = layout->align_tokens / layout->unit_tokens;
    size_t aligned = chain->count / stride;
    size_t count = MIN(aligned, TRANSFER_OVERHANG + 1);
    struct event_digests *digests =
        count ? note(recordings, tenant, layout, (struct trace_event){0}, (uint32_t)count) : NULL;
    if (digests)
        compute_strided(digests, chain, (aligned - count + 1) * stride - 1, stride);
    event_digests_release(digests);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
