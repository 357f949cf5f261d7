/* An open layout, and the servers that know it. */
#include "client/api/cache.h"

#include "client/call/call.h"
#include "keys/sizes.h"
#include "keys/tag.h"

/* Each restart of a server adds one, so the list then starts anew. That costs each an OPEN. */
#define OPENED_BOOT_IDS_MAX 4096

/* Checked here too, since a lazy client may not reach a server for a long time. */
static enum cairn_status copy_sizes(struct cairn_cache *cache, const struct open_args *open,
                                    struct error *error)
{
    if (open->size_count > LAYOUT_SLOTS_MAX)
        return FAIL(error, CAIRN_LIMIT, "%zu sizes are over the limit of %d", open->size_count,
                    LAYOUT_SLOTS_MAX);
    uint64_t *trial = sizes_create(cache->layout);
    cache->sizes = calloc(open->size_count + 1, sizeof *cache->sizes);
    bool changed;
    enum cairn_status status =
        trial && cache->sizes
            ? sizes_declare(cache->layout, trial, open->sizes, open->size_count, &changed, error)
            : FAIL_NO_MEMORY(error);
    free(trial);
    for (; status == CAIRN_OK && cache->size_count < open->size_count; cache->size_count++)
        cache->sizes[cache->size_count] = open->sizes[cache->size_count];
    return status;
}

enum cairn_status cache_create(const struct open_args *open, struct cairn_cache **created,
                               struct error *error)
{
    struct cairn_cache *cache = *created = malloc(sizeof *cache);
    if (!cache)
        return FAIL_NO_MEMORY(error);
    *cache = (struct cairn_cache){.mutex = PTHREAD_MUTEX_INITIALIZER};
    enum cairn_status status = layout_parse(open->json, strlen(open->json), &cache->layout, error);
    if (status == CAIRN_OK)
        status = copy_sizes(cache, open, error);
    if (status != CAIRN_OK)
        cache_free(cache);
    return status;
}

void cache_free(struct cairn_cache *cache)
{
    layout_free(cache->layout);
    free(cache->sizes);
    VECTOR_FREE(&cache->opened_boot_ids);
    free(cache);
}

struct request_body cache_open_request(const struct cairn_cache *cache)
{
    const char *json = cache->layout->json;
    return (struct request_body){.layout_json = {(const uint8_t *)json, strlen(json)},
                                 .sizes = cache->sizes,
                                 .size_count = (uint32_t)cache->size_count};
}

static uint64_t *find_boot_id(struct cairn_cache *cache, uint64_t boot_id)
{
    VECTOR_FOREACH (opened, &cache->opened_boot_ids) {
        if (*opened == boot_id)
            return opened;
    }
    return NULL;
}

bool cache_is_open_at(struct cairn_cache *cache, uint64_t boot_id)
{
    pthread_mutex_lock(&cache->mutex);
    bool is_open = find_boot_id(cache, boot_id) != NULL;
    pthread_mutex_unlock(&cache->mutex);
    return is_open;
}

void cache_set_open_at(struct cairn_cache *cache, uint64_t boot_id, bool is_open)
{
    pthread_mutex_lock(&cache->mutex);
    if (cache->opened_boot_ids.count == OPENED_BOOT_IDS_MAX)
        cache->opened_boot_ids.count = 0;
    uint64_t *opened = find_boot_id(cache, boot_id);
    if (opened && !is_open)
        *opened = cache->opened_boot_ids.items[--cache->opened_boot_ids.count];
    else if (!opened && is_open)
        VECTOR_PUSH(&cache->opened_boot_ids, boot_id);
    pthread_mutex_unlock(&cache->mutex);
}

const char *cairn_cache_name(const struct cairn_cache *cache)
{
    return cache->layout->name;
}

const char *cairn_cache_fingerprint(const struct cairn_cache *cache)
{
    return cache->layout->fingerprint_hex;
}

const char *cairn_cache_layout(const struct cairn_cache *cache)
{
    return cache->layout->json;
}

enum cairn_status cairn_chain_from_tokens(const struct cairn_cache *cache, const uint32_t *tokens,
                                          size_t token_count, const void *salt, size_t salt_bytes,
                                          enum cairn_hash hash, struct cairn_chain **chain)
{
    if (!cache || !chain || (token_count > 0 && !tokens) || (salt_bytes > 0 && !salt))
        return FAIL(last_error(), CAIRN_INVALID,
                    "the cache, the tokens, the salt or the place for the chain is NULL");
    return chain_from_tokens(cache->layout->unit_tokens, tokens, token_count,
                             (struct slice){salt, salt_bytes}, hash, chain, last_error());
}

enum cairn_status cairn_salt_tag(const void *salt, size_t salt_bytes, uint64_t *tag)
{
    if (!tag || (salt_bytes > 0 && !salt))
        return FAIL(last_error(), CAIRN_INVALID, "the salt or the place for the tag is NULL");
    return tag_from_salt((struct slice){salt, salt_bytes}, tag, last_error());
}
