/* cairnctl delete */
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/object.h"

#include <stdlib.h>
#include <string.h>

static const struct column COLUMNS[] = {{"RESULT", "result", -9}, {"KEY", "key", 0}, {0}};

/* Three arrays with one item for each key. */
struct deletion {
    size_t count;
    struct key *keys;
    struct cairn_cache **caches;
    struct cairn_object *objects;
};

static bool share_layout(const struct key *one, const struct key *other)
{
    return strcmp(one->name, other->name) == 0 &&
           memcmp(&one->fingerprint, &other->fingerprint, sizeof one->fingerprint) == 0;
}

/* All keys first, so that a mistyped one deletes nothing. */
static enum cairn_status resolve(struct invocation *run, const struct deletion *deletion)
{
    struct key *keys = deletion->keys;
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < deletion->count; i++)
        status = object_parse_key(run, run->operands[i], &keys[i]);
    for (size_t i = 0; status == CAIRN_OK && i < deletion->count; i++) {
        deletion->objects[i] = object_of_key(&keys[i]);
        if (i > 0 && share_layout(&keys[i], &keys[i - 1]))
            deletion->caches[i] = deletion->caches[i - 1];
        else
            status = catalog_open_key(run, &keys[i], &deletion->caches[i]);
    }
    return status;
}

/* Each call waits for the disk, so neighbours of one layout share a call. */
static enum cairn_status delete_batches(struct invocation *run, const struct deletion *deletion)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t first = 0, end = 0; status == CAIRN_OK && first < deletion->count; first = end) {
        struct cairn_cache *cache = deletion->caches[first];
        while (end < deletion->count && deletion->caches[end] == cache)
            end++;
        status =
            cli_check(run, cairn_delete(cache, NULL, &deletion->objects[first], end - first, NULL));
    }
    return status;
}

static enum cairn_status report(struct invocation *run, const struct deletion *deletion)
{
    struct listing listing = {.run = run, .columns = COLUMNS};
    size_t failures = 0;
    enum cairn_status failure = CAIRN_OK;
    for (size_t i = 0; i < deletion->count; i++) {
        enum cairn_status status = deletion->objects[i].status;
        if (status != CAIRN_OK && failures++ == 0)
            failure = status;
        struct key_text key = key_format(&deletion->keys[i]);
        const char *result = status == CAIRN_OK ? "deleted" : cairn_status_name(status);
        status = listing_add(&listing, json_pack("{ss ss}", "key", key.text, "result", result));
        if (status != CAIRN_OK)
            return status;
    }
    listing_end(&listing);
    if (failures == 0)
        return CAIRN_OK;
    return FAIL(&run->error, failure, "%zu of %zu not deleted: %s", failures, deletion->count,
                cairn_status_text(failure));
}

static enum cairn_status delete_keys(struct invocation *run)
{
    size_t count = run->operand_count;
    struct deletion deletion = {.count = count,
                                .keys = calloc(count, sizeof *deletion.keys),
                                .caches = calloc(count, sizeof *deletion.caches),
                                .objects = calloc(count, sizeof *deletion.objects)};
    enum cairn_status status = deletion.keys && deletion.caches && deletion.objects
                                   ? resolve(run, &deletion)
                                   : FAIL_NO_MEMORY(&run->error);
    if (status == CAIRN_OK)
        status = delete_batches(run, &deletion);
    if (status == CAIRN_OK) {
        caveats_note_proxies(&run->caveats, run->client, run->json);
        status = report(run, &deletion);
    }
    free(deletion.keys);
    free(deletion.caches);
    free(deletion.objects);
    return status;
}

const struct command DELETE_COMMAND = {
    .name = "delete",
    .usage = "KEY...",
    .operands_least = 1,
    .operands_most = SIZE_MAX,
    .summary = "Delete objects, durably",
    .details = "Exits with 1 if one of them was not there; the others are deleted all the same.",
    .example = "cairnctl delete " EXAMPLE_KEY,
    .run = delete_keys,
};
