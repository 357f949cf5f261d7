/* Text that people type and read: hex, numbers and sizes. */
#ifndef CAIRN_BASE_TEXT_H
#define CAIRN_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEXT_DIGITS "0123456789"
#define TEXT_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* True for well-formed UTF-8 without control characters. */
bool text_is_printable(const char *text);
/* Replaces every byte that text_is_printable() objects to with '?'. */
void text_make_printable(char *text);
/* The length of a UTF-8 byte-order mark at the start of the text, or 0. */
size_t text_bom_bytes(const char *text, size_t bytes);
/* By its byte-order mark, as PowerShell and Notepad write it. */
bool text_is_utf16(const char *text, size_t bytes);
#define TEXT_UTF16_REFUSAL "it is UTF-16; save the file as UTF-8"
/* 1 if the text stands in a pair of single or double quotes, else 0. */
size_t text_quote_bytes(const char *text, size_t bytes);
/* The text without the spaces and the pair of quotes around it. Shortens `*bytes` to fit. */
const char *text_unwrap(const char *text, size_t *bytes);
/* The length of a URL's scheme at the start of the text, with its "://", or 0. */
size_t text_scheme_bytes(const char *text);

/* Copies of texts that are freed together. An empty list is NULL. */
struct kept_text;

/* NULL without memory. */
char *text_keep(struct kept_text **list, const char *text, size_t bytes);
void text_free_kept(struct kept_text *list);

/* The search for the known name that someone probably meant. Start it as {.given = their_word}. */
struct text_nearest {
    const char *given;
    const char *name; /* The nearest so far; NULL before the first. */
    unsigned edits;
};

/* Counts edits of single characters and swaps, whatever the case, and takes '-' for '_'. */
void text_nearest_consider(struct text_nearest *nearest, const char *name);

/* Writes 2 * count lower-case digits and a NUL. */
void hex_format(char *text, const uint8_t *bytes, size_t count);
/* Reads an even number of digits, in either case, into digits / 2 bytes. */
bool hex_parse(uint8_t *bytes, const char *text, size_t digits);

/* Decimal digits alone, up to `max`. */
bool number_parse(const char *text, uint64_t max, uint64_t *value);
/* "4096", "4G", "4 GiB" (powers of 1024), "4GB" (powers of 1000) or "1.5GiB", in any case. */
bool size_parse(const char *text, uint64_t *bytes);
/* "yes", "true", "on" or "1", and their opposites, in any case. */
bool flag_parse(const char *text, bool *flag);
/* "0.5" or "30": a positive number of seconds. */
bool seconds_parse(const char *text, uint32_t *ms);

/* "45s", "30 days" or "1h30m", in any case: from one second to fifty years. Not "30" or "6M". */
bool duration_parse(const char *text, uint32_t *seconds);
#define DURATION_EXAMPLES "with a unit, such as 90s, 30min, 12h or 7d"

struct size_text {
    char text[24];
};

/* "803.2 MiB" */
struct size_text size_format(uint64_t bytes);

#endif
