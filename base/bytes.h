/*
 * Little-endian encoding for the wire and for stored records. Both sides remember a failure and
 * go on harmlessly, so a caller checks once, at the end.
 */
#ifndef CAIRN_BASE_BYTES_H
#define CAIRN_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are copied as they lie");

/* Borrowed bytes. */
struct slice {
    const uint8_t *data;
    size_t bytes;
};

/* A growing buffer. All zeros is an empty one. */
struct writer {
    uint8_t *data;
    size_t bytes;
    size_t capacity;
    bool failed; /* out of memory */
};

bool writer_grow(struct writer *writer, size_t more_bytes);
void writer_free(struct writer *writer);

static inline void write_raw(struct writer *writer, const void *data, size_t bytes)
{
    if (bytes == 0 || (writer->capacity - writer->bytes < bytes && !writer_grow(writer, bytes)))
        return;
    memcpy(writer->data + writer->bytes, data, bytes);
    writer->bytes += bytes;
}

static inline struct slice writer_slice(const struct writer *writer)
{
    return (struct slice){writer->data, writer->bytes};
}

struct reader {
    const uint8_t *next;
    size_t left;
    bool failed; /* the input was short or malformed; reads now give zeros */
};

static inline struct reader reader_of(struct slice slice)
{
    return (struct reader){.next = slice.data, .left = slice.bytes};
}

static inline void reader_fail(struct reader *reader)
{
    reader->failed = true;
    reader->left = 0;
}

/* An empty slice if the input is short. */
static inline struct slice read_raw(struct reader *reader, size_t bytes)
{
    if (bytes > reader->left)
        reader_fail(reader);
    if (reader->failed || bytes == 0)
        return (struct slice){0};
    struct slice slice = {reader->next, bytes};
    reader->next += bytes;
    reader->left -= bytes;
    return slice;
}

static inline void read_into(struct reader *reader, void *out, size_t bytes)
{
    struct slice slice = read_raw(reader, bytes);
    if (slice.data)
        memcpy(out, slice.data, bytes);
    else
        memset(out, 0, bytes);
}

#define DEFINE_INTEGER_CODEC(bits)                                                                 \
    static inline void write_u##bits(struct writer *writer, uint##bits##_t value)                  \
    {                                                                                              \
        write_raw(writer, &value, sizeof value);                                                   \
    }                                                                                              \
    static inline uint##bits##_t read_u##bits(struct reader *reader)                               \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        read_into(reader, &value, sizeof value);                                                   \
        return value;                                                                              \
    }
DEFINE_INTEGER_CODEC(8)
DEFINE_INTEGER_CODEC(16)
DEFINE_INTEGER_CODEC(32)
DEFINE_INTEGER_CODEC(64)

/* A string is a u32 length and that many bytes. */
static inline void write_string(struct writer *writer, const char *text)
{
    size_t bytes = strlen(text);
    write_u32(writer, (uint32_t)bytes);
    write_raw(writer, text, bytes);
}

static inline struct slice read_string(struct reader *reader)
{
    return read_raw(reader, read_u32(reader));
}

/* Reads a u32 count of entries of at least `entry_bytes` each. A count that the input cannot
 * hold fails here, before anyone allocates for it. */
static inline uint32_t read_count(struct reader *reader, size_t entry_bytes, uint32_t max)
{
    uint32_t count = read_u32(reader);
    if (count > max || count > reader->left / entry_bytes)
        reader_fail(reader);
    return reader->failed ? 0 : count;
}

/* True if all the input was read and well-formed. */
static inline bool reader_done(const struct reader *reader)
{
    return !reader->failed && reader->left == 0;
}

#endif
