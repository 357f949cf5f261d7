/*
 * A digest of a JSON value that does not depend on how the value was written. It is taken over a
 * binary form (docs/layouts.md), since JSON libraries differ in how they print numbers and escapes.
 */
#include "keys/fingerprint.h"

#include "base/bytes.h"

#include <jansson.h>
#include <openssl/sha.h>
#include <stdlib.h>

static bool encode(struct writer *out, json_t *value, unsigned depth);

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool encode_object(struct writer *out, json_t *object, unsigned depth)
{
    const char **names = calloc(json_object_size(object) + 1, sizeof *names);
    if (!names) {
        out->failed = true;
        return true;
    }
    size_t count = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        names[count++] = json_object_iter_key(at);
    qsort(names, count, sizeof *names, compare_names);
    write_u8(out, 'o');
    write_u32(out, (uint32_t)count);
    bool shallow = true;
    for (size_t i = 0; i < count && shallow; i++) {
        write_string(out, names[i]);
        shallow = encode(out, json_object_get(object, names[i]), depth + 1);
    }
    free(names);
    return shallow;
}

static void encode_number(struct writer *out, const json_t *value)
{
    double real = json_real_value(value);
    /* Languages disagree on whether 10000.0 keeps its point. */
    bool whole = real >= -0x1p63 && real < 0x1p63 && real == (double)(int64_t)real;
    if (json_is_integer(value) || whole) {
        write_u8(out, 'i');
        write_u64(out, (uint64_t)(json_is_real(value) ? (int64_t)real : json_integer_value(value)));
    } else {
        write_u8(out, 'd');
        write_raw(out, &real, sizeof real);
    }
}

/* False if the value is nested too deeply. */
static bool encode(struct writer *out, json_t *value, unsigned depth)
{
    if (depth > IDENTITY_DEPTH_MAX)
        return false;
    if (json_is_object(value))
        return encode_object(out, value, depth);
    if (json_is_array(value)) {
        write_u8(out, 'a');
        write_u32(out, (uint32_t)json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (!encode(out, json_array_get(value, i), depth + 1))
                return false;
        }
    } else if (json_is_string(value)) {
        write_u8(out, 's');
        write_string(out, json_string_value(value));
    } else if (json_is_number(value)) {
        encode_number(out, value);
    } else {
        write_u8(out, json_is_null(value) ? 'n' : json_is_true(value) ? 't' : 'f');
    }
    return true;
}

enum cairn_status fingerprint_of_json(json_t *value, struct fingerprint *fingerprint,
                                      struct error *error)
{
    struct writer out = {0};
    uint8_t digest[SHA256_DIGEST_LENGTH];
    enum cairn_status status = CAIRN_OK;
    write_string(&out, "cairn layout 1");
    if (!encode(&out, value, 0))
        status = FAIL(error, CAIRN_BAD_LAYOUT, "\"identity\" is nested more than %d deep",
                      IDENTITY_DEPTH_MAX);
    else if (out.failed || !SHA256(out.data, out.bytes, digest))
        status = FAIL_NO_MEMORY(error);
    else
        memcpy(fingerprint->bytes, digest, sizeof fingerprint->bytes);
    writer_free(&out);
    return status;
}
