/* One object that a user has named by its key. */
#include "tools/cairnctl/object.h"

#include "tools/cairnctl/vllm_key.h"

enum cairn_status object_parse_key(struct invocation *run, const char *text, struct key *key)
{
    enum cairn_status status = key_parse(key, text, &run->error);
    run->misused = status != CAIRN_OK;
    return status;
}

/* Leaves the reader open on the layout that has the object. */
static enum cairn_status search_layouts(struct invocation *run, const struct vllm_key *logged,
                                        const json_t *entries, struct key *key,
                                        struct layout_reader *reader)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(entries); i++) {
        struct layout_reader other;
        struct cairn_info info;
        struct key candidate = {0};
        status = layout_reader_open(run, json_array_get(entries, i), &other);
        if (status == CAIRN_OK) {
            candidate = vllm_key_in(logged, other.layout, json_array_get(entries, i));
            status = layout_reader_stat(run, &other, &candidate, &info, &(uint64_t){0});
        }
        if (status == CAIRN_OK && !reader->layout) {
            *reader = other;
            *key = candidate;
            continue;
        }
        if (status == CAIRN_OK)
            status = FAIL(&run->error, CAIRN_INVALID,
                          "the layouts %.8s and %.8s both have it; choose with --layout",
                          reader->layout->fingerprint_hex, other.layout->fingerprint_hex);
        else if (status == CAIRN_MISS || status == CAIRN_WRONG_KEY)
            status = CAIRN_OK;
        layout_reader_close(&other);
    }
    if (status == CAIRN_OK && !reader->layout)
        return FAIL(&run->error, CAIRN_MISS, "miss: %s", cairn_status_text(CAIRN_MISS));
    return status;
}

static enum cairn_status resolve_vllm_key(struct invocation *run, const char *text,
                                          const char *selector, struct key *key,
                                          struct layout_reader *reader)
{
    struct vllm_key logged;
    json_auto_t *entries = NULL;
    enum cairn_status status = vllm_key_parse(&logged, text, &run->error);
    run->misused = status != CAIRN_OK;
    if (status == CAIRN_OK)
        status = catalog_select(run, selector ? selector : logged.key.name, &entries);
    /* The key has the model's folder, and the connector names a layout by the model's content. */
    if (status == CAIRN_UNKNOWN_LAYOUT && !selector) {
        json_decrefp(&entries);
        status = catalog_select(run, NULL, &entries);
    }
    if (status == CAIRN_OK)
        status = search_layouts(run, &logged, entries, key, reader);
    return status;
}

enum cairn_status object_resolve(struct invocation *run, const char *text, const char *selector,
                                 struct key *key, struct layout_reader *reader)
{
    *reader = (struct layout_reader){0};
    if (is_vllm_key(text))
        return resolve_vllm_key(run, text, selector, key, reader);
    json_auto_t *entry = NULL, *selected = NULL;
    enum cairn_status status = object_parse_key(run, text, key);
    if (status == CAIRN_OK)
        status = catalog_choose_by_key(run, key, &entry);
    if (status == CAIRN_OK && selector &&
        (status = catalog_select(run, selector, &selected)) == CAIRN_OK &&
        !catalog_find(selected, field_text(entry, "fingerprint")))
        status = MISUSE(run, "the key is of another layout than --layout");
    if (status == CAIRN_OK)
        status = layout_reader_open(run, entry, reader);
    return status;
}

enum cairn_status object_find(struct invocation *run, const char *text, const char *selector,
                              struct found_object *found)
{
    enum cairn_status status = object_resolve(run, text, selector, &found->key, &found->reader);
    return status == CAIRN_OK
               ? layout_reader_stat(run, &found->reader, &found->key, &found->info, &found->tag)
               : status;
}

enum cairn_status object_report(struct invocation *run, const struct key *key, uint64_t bytes,
                                const char *result)
{
    struct key_text text = key_format(key);
    return output_record(run, json_pack("{ss sI ss}", "key", text.text, "bytes", (json_int_t)bytes,
                                        "result", result));
}
