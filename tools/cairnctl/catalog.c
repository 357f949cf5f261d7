/* The server's layouts, or a stopped store's. */
#include "tools/cairnctl/catalog.h"

#include "base/text.h"
#include "tools/common/files.h"
#include "tools/common/layout_entries.h"

enum cairn_status catalog_select(struct invocation *run, const char *selector, json_t **entries)
{
    enum cairn_status status = store_reader_report(run, REPORT_LAYOUTS, entries);
    return status == CAIRN_OK && selector ? layout_entries_select(*entries, selector, &run->error)
                                          : status;
}

static enum cairn_status take_only(struct invocation *run, enum cairn_status status,
                                   json_t *entries, json_t **entry)
{
    *entry = NULL;
    return status == CAIRN_OK ? layout_entries_take_only(entries, entry, &run->error) : status;
}

enum cairn_status catalog_choose(struct invocation *run, const char *selector, json_t **entry)
{
    json_auto_t *entries = NULL;
    enum cairn_status status = catalog_select(run, selector, &entries);
    return take_only(run, status, entries, entry);
}

enum cairn_status catalog_choose_any(struct invocation *run, const char *selector,
                                     struct layout **layout)
{
    if (selector && file_layout_exists(selector))
        return file_read_layout(selector, layout, &run->error);
    json_auto_t *entry = NULL;
    enum cairn_status status = catalog_choose(run, selector, &entry);
    if (status == CAIRN_OK)
        status = layout_entry_parse(entry, layout, &run->error);
    return status;
}

enum cairn_status catalog_choose_by_key(struct invocation *run, const struct key *key,
                                        json_t **entry)
{
    char fingerprint[2 * CAIRN_FINGERPRINT_BYTES + 1];
    hex_format(fingerprint, key->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES);
    json_auto_t *entries = NULL;
    enum cairn_status status = store_reader_report(run, REPORT_LAYOUTS, &entries);
    if (status == CAIRN_OK)
        status = layout_entries_select_exact(entries, key->name, fingerprint, &run->error);
    return take_only(run, status, entries, entry);
}

const json_t *catalog_find(const json_t *entries, const char *fingerprint)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (strcmp(field_text(json_array_get(entries, i), "fingerprint"), fingerprint) == 0)
            return json_array_get(entries, i);
    }
    return NULL;
}

enum cairn_status catalog_each(struct listing *listing, const char *selector,
                               catalog_visit_fn *visit)
{
    json_auto_t *entries = NULL;
    enum cairn_status status = catalog_select(listing->run, selector, &entries);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(entries); i++)
        status = visit(listing, json_array_get(entries, i));
    if (status == CAIRN_OK)
        listing_end(listing);
    return status;
}

enum cairn_status catalog_open_key(struct invocation *run, const struct key *key,
                                   struct cairn_cache **cache)
{
    json_auto_t *entry = NULL;
    enum cairn_status status = catalog_choose_by_key(run, key, &entry);
    struct layout_reader reader = {0};
    if (status == CAIRN_OK)
        status = layout_reader_open(run, entry, &reader);
    *cache = reader.cache;
    layout_free(reader.layout);
    return status;
}
