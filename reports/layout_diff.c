/* Compares the JSON of two layouts, field by field. */
#include "reports/layout_diff.h"

#include "base/json.h"

#include <stdio.h>

#define DIFFERENCES_MAX 8
#define FIELD_NAME_BYTES_MAX 128
#define VALUE_BYTES_MAX 128

static json_t *shown(json_t *value)
{
    if (!value)
        return json_null();
    bool fits = json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) <= VALUE_BYTES_MAX;
    return fits ? json_incref(value) : json_string("...");
}

static void compare(json_t **found, const char *field, json_t *here, json_t *there);

static void compare_member(json_t **found, const char *field, const char *name, json_t *here,
                           json_t *there)
{
    char path[FIELD_NAME_BYTES_MAX];
    snprintf(path, sizeof path, "%s%s%s", field, *field ? "." : "", name);
    text_make_printable(path);
    compare(found, path, json_object_get(here, name), json_object_get(there, name));
}

static void compare_objects(json_t **found, const char *field, json_t *here, json_t *there)
{
    const char *name;
    json_t *value;
    json_object_foreach (here, name, value)
        compare_member(found, field, name, here, there);
    json_object_foreach (there, name, value) {
        if (!json_object_get(here, name))
            compare_member(found, field, name, here, there);
    }
}

static void compare(json_t **found, const char *field, json_t *here, json_t *there)
{
    if (json_array_size(*found) == DIFFERENCES_MAX || json_equal(here, there))
        return;
    if (json_is_object(here) && json_is_object(there)) {
        compare_objects(found, field, here, there);
    } else if (json_array_size(here) > 0 && json_array_size(here) == json_array_size(there)) {
        for (size_t i = 0; i < json_array_size(here); i++) {
            char path[FIELD_NAME_BYTES_MAX + 32];
            snprintf(path, sizeof path, "%.*s[%zu]", FIELD_NAME_BYTES_MAX, field, i);
            text_make_printable(path);
            compare(found, path, json_array_get(here, i), json_array_get(there, i));
        }
    } else {
        json_t *difference = with_text(json_object(), "field", field);
        difference = with_field(difference, "here", shown(here));
        *found = with_item(*found, with_field(difference, "there", shown(there)));
    }
}

json_t *layout_differences(const struct layout *here, const struct layout *there)
{
    json_auto_t *ours = json_loads(here->json, 0, NULL);
    json_auto_t *theirs = json_loads(there->json, 0, NULL);
    json_t *found = ours && theirs ? json_array() : NULL;
    compare(&found, "", ours, theirs);
    return found;
}
