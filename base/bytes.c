/* The growing buffer behind the encoders. */
#include "base/bytes.h"

#include "base/macros.h"

#include <stdlib.h>

bool writer_grow(struct writer *writer, size_t more_bytes)
{
    size_t capacity = MAX(writer->bytes + more_bytes, MAX(2 * writer->capacity, 128));
    uint8_t *data = writer->failed ? NULL : realloc(writer->data, capacity);
    if (!data) {
        writer->failed = true;
        return false;
    }
    writer->data = data;
    writer->capacity = capacity;
    return true;
}

void writer_free(struct writer *writer)
{
    free(writer->data);
    *writer = (struct writer){0};
}
