/* Splits a list of addresses into its items. */
#include "base/address_list.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define LINE_ENDS "\r\n"
#define SEPARATORS ",; \t\"'" LINE_ENDS

static size_t scheme_bytes(const char *text)
{
    bool is_unix = strncasecmp(text, "unix:", strlen("unix:")) == 0;
    return is_unix ? strlen("unix:") : text_scheme_bytes(text);
}

static bool is_host_and_port(const char *word)
{
    size_t bytes = strcspn(word, SEPARATORS);
    bytes -= bytes > 0 && word[bytes - 1] == '/';
    const char *colon = memrchr(word, ':', bytes);
    return colon && !memchr(word, '/', bytes) && isdigit((unsigned char)colon[1]) &&
           colon + 1 + strspn(colon + 1, TEXT_DIGITS) == word + bytes;
}

/* A socket's path may have separators in it, so only a line's end or a scheme ends it. */
static enum cairn_status measure_path(const char *path, size_t *bytes, struct error *error)
{
    for (*bytes = 0;;) {
        *bytes += strcspn(path + *bytes, SEPARATORS);
        const char *gap = path + *bytes;
        const char *next = gap + strspn(gap, SEPARATORS);
        if (!*next || scheme_bytes(next) > 0 || gap + strcspn(gap, LINE_ENDS) < next)
            return CAIRN_OK;
        if (is_host_and_port(next))
            return FAIL(error, CAIRN_INVALID,
                        "it is ambiguous whether \"%.*s\" is part of the socket's path; if it is "
                        "another address, put tcp:// before it, and if not, write its : as %%3A in "
                        "unix:file:///PATH",
                        (int)strcspn(next, SEPARATORS), next);
        *bytes = (size_t)(next - path);
    }
}

static const char *skip_separators(const char *list)
{
    list += text_bom_bytes(list, strnlen(list, 3));
    return list + strspn(list, SEPARATORS);
}

bool address_list_is_empty(const char *list)
{
    return *skip_separators(list) == '\0';
}

enum cairn_status address_list_next(const char **list, struct address_item *item,
                                    struct error *error)
{
    *item = (struct address_item){0};
    const char *text = skip_separators(*list);
    if (!*text)
        return FAIL(error, CAIRN_INVALID, "it is empty");
    size_t bytes = scheme_bytes(text);
    for (size_t i = 0; i < MIN(bytes, sizeof item->scheme - 1); i++)
        item->scheme[i] = (char)tolower((unsigned char)text[i]);
    text += bytes;
    bytes = strcspn(text, SEPARATORS);
    if (strcmp(item->scheme, "unix:") == 0 && measure_path(text, &bytes, error) != CAIRN_OK)
        return CAIRN_INVALID;
    *list = text + bytes;
    while (bytes > 0 && text[bytes - 1] == '/')
        bytes--;
    if (bytes >= sizeof item->rest)
        return FAIL(error, CAIRN_INVALID, "it is too long");
    memcpy(item->rest, text, bytes);
    return CAIRN_OK;
}
