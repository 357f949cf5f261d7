/* Reads chains and token lists. */
#include "tools/cairnctl/prompt.h"

#include "base/text.h"
#include "tools/common/files.h"

#include <unistd.h>

#define FILE_BYTES_MAX (64 * MIB)
#define ITEM_BYTES_MAX 160
#define SEPARATORS " \t\r\n,[]\"'"

/* `width` is 0 before the first item, and then what each adds to the list. */
typedef enum cairn_status item_fn(const char *item, struct writer *items, size_t width,
                                  struct error *error);

static enum cairn_status add_hash(const char *item, struct writer *items, size_t width,
                                  struct error *error)
{
    uint8_t hash[ITEM_BYTES_MAX / 2];
    const char *digits = item + (item[0] == '0' && (item[1] | 32) == 'x' ? 2 : 0);
    size_t bytes = strlen(digits) / 2;
    if (!hex_parse(hash, digits, strlen(digits)) || !hash_length_is_valid(bytes))
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not a hash of 8 to 64 bytes in hex", item);
    if (width != 0 && bytes != width)
        return FAIL(error, CAIRN_INVALID, "this hash has %zu bytes, and those before it %zu", bytes,
                    width);
    if (items->bytes / bytes == CHAIN_HASHES_MAX)
        return FAIL(error, CAIRN_LIMIT, "a chain has at most %d hashes", CHAIN_HASHES_MAX);
    write_raw(items, hash, bytes);
    return CAIRN_OK;
}

static enum cairn_status add_token(const char *item, struct writer *items, size_t width,
                                   struct error *error)
{
    (void)width;
    uint64_t token;
    if (!number_parse(item, UINT32_MAX, &token))
        return FAIL(error, CAIRN_INVALID, "\"%s\" is not a token id from 0 to %u", item,
                    UINT32_MAX);
    write_u32(items, (uint32_t)token);
    return CAIRN_OK;
}

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

static enum cairn_status parse_items(const char *text, item_fn *add, struct writer *items,
                                     size_t *width, struct error *error)
{
    size_t line = 1;
    *width = 0;
    for (const char *at = text + text_bom_bytes(text, strlen(text)); *at;) {
        size_t length = strcspn(at, *at == '#' ? "\r\n" : SEPARATORS "#");
        if (length > 0 && *at != '#') {
            char item[ITEM_BYTES_MAX];
            snprintf(item, sizeof item, "%.*s", (int)MIN(length, sizeof item), at);
            enum cairn_status status = add(item, items, *width, error);
            if (status != CAIRN_OK) {
                error_prefix(error, "line %zu", line);
                return status;
            }
            *width = *width ? *width : items->bytes;
        }
        line += ends_line(at);
        at += MAX(length, 1);
    }
    if (items->failed)
        return FAIL_NO_MEMORY(error);
    return items->bytes > 0 ? CAIRN_OK : FAIL(error, CAIRN_INVALID, "it is empty");
}

static enum cairn_status read_items(const char *path, item_fn *add, struct writer *items,
                                    size_t *width, struct error *error)
{
    struct writer text = {0};
    enum cairn_status status = file_read(path, FILE_BYTES_MAX, &text, error);
    write_u8(&text, '\0');
    if (status == CAIRN_OK && text.failed) {
        status = FAIL_NO_MEMORY(error);
    } else if (status == CAIRN_OK) {
        status = strlen((char *)text.data) + 1 == text.bytes
                     ? parse_items((char *)text.data, add, items, width, error)
                     : FAIL(error, CAIRN_INVALID, "it is binary or UTF-16; save it as UTF-8 text");
        if (status != CAIRN_OK)
            error_prefix(error, "%s", path_is_standard(path) ? "standard input" : path);
    }
    writer_free(&text);
    return status;
}

enum cairn_status prompt_read_chain(const char *path, struct writer *items,
                                    struct cairn_chain *chain, struct error *error)
{
    size_t width = 0;
    enum cairn_status status = read_items(path, add_hash, items, &width, error);
    if (status == CAIRN_OK && width > 0)
        *chain =
            (struct cairn_chain){items->data, (uint32_t)width, (uint32_t)(items->bytes / width)};
    return status;
}

enum cairn_status prompt_read_tokens(const char *argument, struct writer *items,
                                     struct error *error)
{
    size_t width;
    bool is_list = strspn(argument, SEPARATORS "0123456789") == strlen(argument) &&
                   access(argument, F_OK) != 0;
    return is_list ? parse_items(argument, add_token, items, &width, error)
                   : read_items(argument, add_token, items, &width, error);
}
