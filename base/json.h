/* Building and reading JSON without a check at each step. The with_ functions take over their
 * values, and pass a lack of memory on as NULL. */
#ifndef CAIRN_BASE_JSON_H
#define CAIRN_BASE_JSON_H

#include "base/bytes.h"
#include "base/text.h"

#include <cairn.h>
#include <jansson.h>
#include <time.h>

static inline json_t *with_field(json_t *object, const char *name, json_t *value)
{
    if (json_object_set_new(object, name, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static inline json_t *with_count(json_t *object, const char *name, uint64_t count)
{
    return with_field(object, name, json_integer((json_int_t)count));
}

static inline json_t *with_text(json_t *object, const char *name, const char *text)
{
    return with_field(object, name, text ? json_string(text) : json_null());
}

/* In hex, or null for an empty one. */
static inline json_t *with_hash(json_t *object, const char *name, struct slice hash)
{
    char hex[2 * CAIRN_HASH_BYTES_MAX + 1];
    hex_format(hex, hash.data, hash.bytes);
    return with_text(object, name, hash.bytes > 0 ? hex : NULL);
}

/* In UTC, as RFC 3339 has it. */
static inline json_t *with_time(json_t *object, const char *name, uint64_t unix_s)
{
    char text[32] = "";
    struct tm utc;
    if (gmtime_r(&(time_t){(time_t)unix_s}, &utc))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &utc);
    return with_text(object, name, text);
}

static inline json_t *with_item(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* These two borrow the object. They give "" and 0 for a field that it lacks. */
static inline const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static inline uint64_t field_count(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

/* Takes the value over. The text is for free(). */
static inline char *json_to_text(json_t *value)
{
    char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
    json_decref(value);
    return text;
}

#endif
