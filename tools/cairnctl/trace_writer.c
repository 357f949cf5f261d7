/*
 * Whoever has a prompt's hash can confirm a guess of the prompt. So the trace has only ids, which
 * are the hashes' digests encrypted with a random key that is never stored.
 *
 * An engine may look one request up several times. A lookup is such a repeat if the same one came a
 * short time before, and no get or put has reached the prompt's end since.
 */
#include "tools/cairnctl/trace_writer.h"

#include "base/clock.h"
#include "base/text.h"
#include "tools/common/output.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <string.h>

#define CIPHER_BLOCK_BYTES 16
#define ID_BITS 53 /* programs that read numbers as doubles keep these */
#define SIGHTINGS 1048576
/* vLLM looks a waiting request up again when its hold of 30 s has ended. */
#define REPEAT_MS 60000

/* The latest event with a key: a whole lookup's, or the digest at which a transfer ended. The table
 * has one place for each key, so it forgets old ones by itself. */
struct sighting {
    uint64_t key;
    uint64_t event_number;
    uint64_t at_ns;
};

struct aged_event {
    const json_t *event;
    uint64_t age_ns;
    size_t number;
};

enum cairn_status trace_writer_start(struct trace_writer *writer, struct error *error)
{
    uint8_t key[CIPHER_BLOCK_BYTES];
    writer->start_ns = writer->latest_ns = monotonic_ns();
    writer->sightings = calloc(SIGHTINGS, sizeof *writer->sightings);
    writer->cipher = EVP_CIPHER_CTX_new();
    if (!writer->sightings || !writer->cipher)
        return FAIL_NO_MEMORY(error);
    if (RAND_bytes(key, sizeof key) != 1 ||
        EVP_EncryptInit_ex(writer->cipher, EVP_aes_128_ecb(), NULL, key, NULL) != 1)
        return FAIL(error, CAIRN_SYSTEM_ERROR, "OpenSSL cannot make a key for the ids");
    return CAIRN_OK;
}

void trace_writer_free(struct trace_writer *writer)
{
    EVP_CIPHER_CTX_free(writer->cipher);
    free(writer->sightings);
    VECTOR_FREE(&writer->digests);
}

static struct sighting last_sighting(const struct trace_writer *writer, uint64_t key)
{
    struct sighting sighting = writer->sightings[key % SIGHTINGS];
    return sighting.key == key ? sighting : (struct sighting){0};
}

static void add_sighting(struct trace_writer *writer, uint64_t key)
{
    writer->sightings[key % SIGHTINGS] = (struct sighting){
        .key = key, .event_number = writer->event_count, .at_ns = writer->latest_ns};
}

/* A prompt that is too short for a hit has no transfers, so each of its lookups counts. */
static bool note_lookup_is_repeat(struct trace_writer *writer, const json_t *lookup)
{
    uint64_t end = field_count(lookup, "possible_tokens") / writer->unit_tokens;
    if (end == 0 || end > writer->digests.count)
        return false;
    uint64_t key = writer->digests.items[writer->digests.count - 1] + field_count(lookup, "tokens");
    struct sighting same = last_sighting(writer, key);
    struct sighting transfer = last_sighting(writer, writer->digests.items[end - 1]);
    add_sighting(writer, key);
    return same.event_number > transfer.event_number &&
           writer->latest_ns - same.at_ns < REPEAT_MS * NS_PER_MS;
}

static enum cairn_status write_request(struct trace_writer *writer, const json_t *lookup,
                                       struct error *error)
{
    uint64_t tokens = field_count(lookup, "tokens");
    uint64_t hit_tokens = field_count(lookup, "hit_tokens");
    fprintf(writer->file,
            "{\"timestamp\":%" PRIu64 ",\"input_length\":%" PRIu64 ",\"hit_tokens\":%" PRIu64
            ",\"block_size\":%u,\"hash_ids\":[",
            (writer->latest_ns - writer->start_ns) / NS_PER_MS, tokens, hit_tokens,
            writer->unit_tokens);
    for (size_t i = 0; i < writer->digests.count; i++) {
        uint64_t block[2] = {writer->digests.items[i]};
        int bytes;
        if (EVP_EncryptUpdate(writer->cipher, (uint8_t *)block, &bytes, (uint8_t *)block,
                              sizeof block) != 1)
            return FAIL(error, CAIRN_SYSTEM_ERROR, "OpenSSL cannot encrypt an id");
        fprintf(writer->file, "%s%" PRIu64, i > 0 ? "," : "", block[0] >> (64 - ID_BITS));
    }
    fputs("]}\n", writer->file);
    writer->requests++;
    writer->prompt_tokens += tokens;
    writer->hit_tokens += hit_tokens;
    return CAIRN_OK;
}

static enum cairn_status add_event(struct trace_writer *writer, const json_t *event,
                                   struct error *error)
{
    const char *hex = field_text(event, "digests");
    size_t digits_each = 2 * sizeof *writer->digests.items;
    size_t count = strlen(hex) / digits_each;
    if (!VECTOR_RESERVE(&writer->digests, count))
        return FAIL_NO_MEMORY(error);
    if (!hex_parse((uint8_t *)writer->digests.items, hex, count * digits_each))
        return FAIL(error, CAIRN_PROTOCOL_ERROR, "the server's digests are not hex");
    writer->digests.count = count;
    writer->event_count++;
    if (!json_object_get(event, "tokens")) {
        VECTOR_FOREACH (digest, &writer->digests)
            add_sighting(writer, *digest);
        return CAIRN_OK;
    }
    if (!note_lookup_is_repeat(writer, event))
        return write_request(writer, event, error);
    writer->repeats++;
    return CAIRN_OK;
}

static int compare_ages(const void *left, const void *right)
{
    const struct aged_event *a = left;
    const struct aged_event *b = right;
    if (a->age_ns != b->age_ns)
        return a->age_ns > b->age_ns ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

/* Events carry ages and not times, so the servers' clocks need not agree. */
enum cairn_status trace_writer_add(struct trace_writer *writer, const json_t *pages,
                                   struct error *error)
{
    uint64_t now_ns = monotonic_ns();
    VECTOR(struct aged_event) all = {0};
    for (size_t i = 0; i < json_array_size(pages); i++) {
        const json_t *events = json_object_get(json_array_get(pages, i), "events");
        for (size_t k = 0; k < json_array_size(events); k++) {
            const json_t *event = json_array_get(events, k);
            VECTOR_PUSH(&all, (struct aged_event){.event = event,
                                                  .age_ns = field_count(event, "age_ns"),
                                                  .number = all.count});
        }
    }
    enum cairn_status status = all.failed ? FAIL_NO_MEMORY(error) : CAIRN_OK;
    if (all.count > 0)
        qsort(all.items, all.count, sizeof *all.items, compare_ages);
    for (size_t i = 0;
         status == CAIRN_OK && i < all.count && writer->requests < writer->requests_max; i++) {
        writer->latest_ns = MAX(writer->latest_ns, now_ns - MIN(now_ns, all.items[i].age_ns));
        status = add_event(writer, all.items[i].event, error);
    }
    VECTOR_FREE(&all);
    if (status == CAIRN_OK && (fflush(writer->file) != 0 || ferror(writer->file)))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "write the trace: %m");
    return status;
}
