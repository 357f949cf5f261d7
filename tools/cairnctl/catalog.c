/* The server's layouts, and how users name them. */
#include "tools/cairnctl/catalog.h"

#include "base/text.h"
#include "tools/common/files.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

typedef enum cairn_status fetch_fn(struct cairn_client *, const struct cairn_options *, char **);

static enum cairn_status fetch_json(struct invocation *run, fetch_fn *fetch, json_t **value)
{
    char *text = NULL;
    enum cairn_status status = cli_connect(run);
    if (status == CAIRN_OK)
        status = cli_check(run, fetch(run->client, NULL, &text));
    if (status != CAIRN_OK)
        return status;
    json_error_t syntax;
    *value = json_loads(text, 0, &syntax);
    cairn_free(text);
    return *value ? CAIRN_OK
                  : FAIL(&run->error, CAIRN_PROTOCOL_ERROR, "the server's JSON: %s", syntax.text);
}

enum cairn_status catalog_server_status(struct invocation *run, json_t **status)
{
    return fetch_json(run, cairn_server_status, status);
}

typedef bool match_fn(const json_t *entry, const char *text);

static bool has_name(const json_t *entry, const char *name)
{
    return strcmp(field_text(entry, "name"), name) == 0;
}

static bool has_fingerprint_prefix(const json_t *entry, const char *prefix)
{
    return strncasecmp(field_text(entry, "fingerprint"), prefix, strlen(prefix)) == 0;
}

/* Drops the entries that do not match, unless none does. */
static bool narrow(json_t *entries, match_fn *matches, const char *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (matches(json_array_get(entries, i), text))
            json_array_set(entries, kept++, json_array_get(entries, i));
    }
    while (kept > 0 && json_array_size(entries) > kept)
        json_array_remove(entries, json_array_size(entries) - 1);
    return kept > 0;
}

static enum cairn_status narrow_to_layout(json_t *entries, const char *name,
                                          const char *fingerprint, struct error *error)
{
    if (!narrow(entries, has_fingerprint_prefix, fingerprint))
        return FAIL(error, CAIRN_UNKNOWN_LAYOUT, "unknown layout: the server has no %s#%s%s", name,
                    fingerprint,
                    narrow(entries, has_name, name) ? ", only that name with other fields" : "");
    if (!narrow(entries, has_name, name))
        return FAIL(error, CAIRN_UNKNOWN_LAYOUT,
                    "unknown layout \"%s\": the one with its fingerprint is named \"%s\"", name,
                    field_text(json_array_get(entries, 0), "name"));
    return CAIRN_OK;
}

static enum cairn_status narrow_to_file(json_t *entries, const char *path, struct error *error)
{
    struct layout *layout;
    enum cairn_status status = file_read_layout(path, &layout, error);
    if (status != CAIRN_OK)
        return status;
    status = narrow_to_layout(entries, layout->name, layout->fingerprint_hex, error);
    layout_free(layout);
    return status;
}

static enum cairn_status narrow_to_selector(json_t *entries, const char *selector,
                                            struct error *error)
{
    struct stat facts;
    if (narrow(entries, has_name, selector))
        return CAIRN_OK;
    if (stat(selector, &facts) == 0 && !S_ISDIR(facts.st_mode))
        return narrow_to_file(entries, selector, error);
    if (!narrow(entries, has_fingerprint_prefix, selector))
        return FAIL(error, CAIRN_UNKNOWN_LAYOUT,
                    "unknown layout \"%.255s\": it is neither a file nor a name or fingerprint "
                    "that the server has",
                    selector);
    if (json_array_size(entries) > 1)
        return FAIL(error, CAIRN_INVALID, "%zu fingerprints start with \"%s\"; give more digits",
                    json_array_size(entries), selector);
    return CAIRN_OK;
}

enum cairn_status catalog_each(struct listing *listing, const char *selector,
                               catalog_visit_fn *visit)
{
    json_t *entries = NULL;
    enum cairn_status status = fetch_json(listing->run, cairn_server_layouts, &entries);
    if (status == CAIRN_OK && selector)
        status = narrow_to_selector(entries, selector, &listing->run->error);
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(entries); i++)
        status = visit(listing, json_array_get(entries, i));
    if (status == CAIRN_OK)
        listing_end(listing);
    json_decref(entries);
    return status;
}

enum cairn_status catalog_open(struct invocation *run, const json_t *entry,
                               struct cairn_cache **cache)
{
    char *json = json_dumps(json_object_get(entry, "layout"), JSON_COMPACT);
    if (!json)
        return FAIL_NO_MEMORY(&run->error);
    enum cairn_status status = cli_check(run, cairn_open(run->client, json, NULL, 0, NULL, cache));
    free(json);
    return status;
}

enum cairn_status catalog_open_key(struct invocation *run, const struct key *key,
                                   struct cairn_cache **cache)
{
    char fingerprint[2 * CAIRN_FINGERPRINT_BYTES + 1];
    hex_format(fingerprint, key->fingerprint.bytes, CAIRN_FINGERPRINT_BYTES);
    json_t *entries = NULL;
    enum cairn_status status = fetch_json(run, cairn_server_layouts, &entries);
    if (status == CAIRN_OK)
        status = narrow_to_layout(entries, key->name, fingerprint, &run->error);
    if (status == CAIRN_OK)
        status = catalog_open(run, json_array_get(entries, 0), cache);
    json_decref(entries);
    return status;
}
