/* How users name a server's layouts. */
#include "tools/common/layout_entries.h"

#include "tools/common/files.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef bool match_fn(const json_t *entry, const char *text);

static bool has_name(const json_t *entry, const char *name)
{
    return strcmp(field_text(entry, "name"), name) == 0;
}

static bool has_fingerprint_prefix(const json_t *entry, const char *prefix)
{
    return strncasecmp(field_text(entry, "fingerprint"), prefix, strlen(prefix)) == 0;
}

/* NAME#FINGERPRINT, as the commands print it. */
static bool has_label(const json_t *entry, const char *label)
{
    size_t length = strlen(field_text(entry, "name"));
    return strncmp(label, field_text(entry, "name"), length) == 0 && label[length] == '#' &&
           has_fingerprint_prefix(entry, label + length + 1);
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

enum cairn_status layout_entries_select_exact(json_t *entries, const char *name,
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
    status = layout_entries_select_exact(entries, layout->name, layout->fingerprint_hex, error);
    layout_free(layout);
    return status;
}

enum cairn_status layout_entries_select(json_t *entries, const char *selector, struct error *error)
{
    if (narrow(entries, has_name, selector) || narrow(entries, has_label, selector))
        return CAIRN_OK;
    if (file_layout_exists(selector))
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

enum cairn_status layout_entries_take_only(json_t *entries, json_t **entry, struct error *error)
{
    json_t *first = json_array_get(entries, 0), *second = json_array_get(entries, 1);
    if (!first)
        return FAIL(error, CAIRN_UNKNOWN_LAYOUT, "the store has no layout");
    if (second)
        return FAIL(error, CAIRN_INVALID,
                    "%zu layouts fit, such as %.100s#%.8s and %.100s#%.8s; give --layout one of "
                    "those that cairnctl layouts lists",
                    json_array_size(entries), field_text(first, "name"),
                    field_text(first, "fingerprint"), field_text(second, "name"),
                    field_text(second, "fingerprint"));
    *entry = json_incref(first);
    return CAIRN_OK;
}

enum cairn_status layout_entry_parse(const json_t *entry, struct layout **layout,
                                     struct error *error)
{
    char *json = json_dumps(json_object_get(entry, "layout"), JSON_COMPACT);
    enum cairn_status status =
        json ? layout_parse(json, strlen(json), layout, error) : FAIL_NO_MEMORY(error);
    free(json);
    return status;
}
