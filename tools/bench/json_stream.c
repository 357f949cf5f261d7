/* Finds where each object ends, and leaves its syntax to Jansson. */
#include "tools/bench/json_stream.h"

#include "keys/json_input.h"

#include <ctype.h>

#define INTEGER_DIGITS_MAX 18
#define BETWEEN_OBJECTS " \t\r\n[],\xef\xbb\xbf" /* joined files have byte-order marks inside */
#define OTHER_TEXT_BYTES 256

static const struct {
    const char *magic;
    const char *program;
} COMPRESSIONS[] = {{"\x1f\x8b", "zcat"},
                    {"\xfd\x37zXZ", "xzcat"},
                    {"BZh", "bzcat"},
                    {"\x28\xb5\x2f\xfd", "zstdcat"},
                    {"PK\x03\x04", "unzip -p"}};

static int next_byte(struct json_stream *stream)
{
    int byte = getc_unlocked(stream->file);
    stream->line_ends += byte == '\n';
    return byte;
}

/* Puts the number at the text's end in quotes, if it is an integer that Jansson might refuse. */
static void quote_long_integer(struct writer *text, size_t digits)
{
    if (digits <= INTEGER_DIGITS_MAX || text->failed)
        return;
    size_t start = text->bytes - digits;
    start -= text->data[start - 1] == '-';
    if (!strchr("[,: \t\r\n", text->data[start - 1]))
        return;
    write_raw(text, "\"\"", 2);
    if (text->failed)
        return;
    memmove(text->data + start + 1, text->data + start, text->bytes - 2 - start);
    text->data[start] = '"';
}

/* Stops at a line's end too, so that a cut line does not swallow the next ones. */
static bool copy_string(struct json_stream *stream)
{
    bool is_escaped = false;
    for (int byte; (byte = next_byte(stream)) != EOF && byte != '\n';) {
        write_u8(&stream->text, (uint8_t)byte);
        if (byte == '"' && !is_escaped)
            return true;
        is_escaped = byte == '\\' && !is_escaped;
    }
    return false;
}

static void copy_object(struct json_stream *stream)
{
    size_t digits = 0;
    int byte;
    for (size_t depth = 1; depth > 0 && (byte = next_byte(stream)) != EOF;) {
        if (!isdigit(byte) && byte != '.' && tolower(byte) != 'e')
            quote_long_integer(&stream->text, digits);
        digits = isdigit(byte) ? digits + 1 : 0;
        write_u8(&stream->text, (uint8_t)byte);
        if (byte == '"' && !copy_string(stream))
            return;
        depth += byte == '{';
        depth -= byte == '}';
    }
}

static enum cairn_status check_uncompressed(const struct writer *text, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(COMPRESSIONS); i++) {
        size_t bytes = strlen(COMPRESSIONS[i].magic);
        if (text->bytes >= bytes && memcmp(text->data, COMPRESSIONS[i].magic, bytes) == 0)
            return FAIL(error, CAIRN_INVALID, "it is compressed; pipe it from %s, and name it -",
                        COMPRESSIONS[i].program);
    }
    return CAIRN_OK;
}

static enum cairn_status parse(const struct json_stream *stream, json_t **object,
                               struct error *error)
{
    json_error_t syntax;
    json_t *value = json_input_load((const char *)stream->text.data, stream->text.bytes,
                                    JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &syntax);
    if (json_is_object(value)) {
        *object = value;
        return CAIRN_OK;
    }
    if (value) {
        json_decref(value);
        return FAIL(error, CAIRN_INVALID, "a request must be a JSON object");
    }
    if (syntax.line > 1)
        return FAIL(error, CAIRN_INVALID, "bad JSON, noticed on line %zu: %s",
                    stream->line + (size_t)syntax.line - 1, syntax.text);
    return FAIL(error, CAIRN_INVALID, "bad JSON: %s", syntax.text);
}

enum cairn_status json_stream_next(struct json_stream *stream, json_t **object, struct error *error)
{
    struct writer *text = &stream->text;
    int byte;
    do
        byte = next_byte(stream);
    while (byte > 0 && strchr(BETWEEN_OBJECTS, byte));
    *object = NULL;
    stream->line = stream->line_ends + 1;
    text->bytes = 0;
    write_u8(text, (uint8_t)byte);
    if (byte == '{') {
        copy_object(stream);
    } else if (byte != EOF) {
        char rest[OTHER_TEXT_BYTES];
        write_raw(text, rest, fread(rest, 1, sizeof rest, stream->file));
    }
    if (ferror(stream->file))
        return FAIL(error, CAIRN_SYSTEM_ERROR, "%m");
    if (text->failed)
        return FAIL_NO_MEMORY(error);
    enum cairn_status status = check_uncompressed(text, error);
    return status == CAIRN_OK && byte != EOF ? parse(stream, object, error) : status;
}
