/* Text that people type and read: hex, numbers and sizes. */
#include "base/text.h"

#include "base/macros.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The length of the printable character at `text`, or 0. Independent of the locale. */
static size_t printable_bytes(const char *text)
{
    static const uint32_t LEAST[] = {0, 0, 0xa0 /* past the C1 controls */, 0x800, 0x10000};
    uint8_t lead = (uint8_t)text[0];
    if (lead < 0x80)
        return lead >= ' ' && lead != 0x7f;
    if (lead < 0xc0 || lead >= 0xf8)
        return 0;
    size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    uint32_t code = lead & (0x7fu >> bytes);
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fu);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool moves_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < LEAST[bytes] || code > 0x10ffff || surrogate || moves_text ? 0 : bytes;
}

bool text_is_printable(const char *text)
{
    for (size_t bytes; (bytes = printable_bytes(text)) != 0;)
        text += bytes;
    return *text == '\0';
}

void text_make_printable(char *text)
{
    while (*text) {
        size_t bytes = printable_bytes(text);
        if (bytes == 0)
            *text++ = '?';
        text += bytes;
    }
}

size_t text_bom_bytes(const char *text, size_t bytes)
{
    return bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool text_is_utf16(const char *text, size_t bytes)
{
    return bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0);
}

size_t text_quote_bytes(const char *text, size_t bytes)
{
    return bytes >= 2 && (*text == '"' || *text == '\'') && text[bytes - 1] == *text;
}

const char *text_unwrap(const char *text, size_t *bytes)
{
    for (; *bytes > 0 && isspace((unsigned char)*text); --*bytes)
        text++;
    while (*bytes > 0 && isspace((unsigned char)text[*bytes - 1]))
        --*bytes;
    size_t quote_bytes = text_quote_bytes(text, *bytes);
    *bytes -= 2 * quote_bytes;
    return text + quote_bytes;
}

size_t text_scheme_bytes(const char *text)
{
    size_t bytes = strspn(text, TEXT_LETTERS TEXT_DIGITS "+");
    return bytes > 0 && strncmp(text + bytes, "://", 3) == 0 ? bytes + 3 : 0;
}

struct kept_text {
    struct kept_text *next;
    char text[];
};

char *text_keep(struct kept_text **list, const char *text, size_t bytes)
{
    struct kept_text *kept = calloc(1, sizeof *kept + bytes + 1);
    if (!kept)
        return NULL;
    memcpy(kept->text, text, bytes);
    kept->next = *list;
    *list = kept;
    return kept->text;
}

void text_free_kept(struct kept_text *list)
{
    while (list) {
        struct kept_text *next = list->next;
        free(list);
        list = next;
    }
}

static const char HEX_DIGITS[] = "0123456789abcdef";

#define NAME_COMPARED_MAX 64

static bool is_same_letter(char a, char b)
{
    return tolower((unsigned char)(a == '-' ? '_' : a)) ==
           tolower((unsigned char)(b == '-' ? '_' : b));
}

static unsigned count_edits(const char *a, const char *b)
{
    size_t rows = strnlen(a, NAME_COMPARED_MAX), columns = strnlen(b, NAME_COMPARED_MAX);
    uint8_t edits[NAME_COMPARED_MAX + 1][NAME_COMPARED_MAX + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = (uint8_t)(i + j);
                continue;
            }
            int least = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
            least = MIN(least, edits[i - 1][j - 1] + !is_same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && is_same_letter(a[i - 1], b[j - 2]) &&
                is_same_letter(a[i - 2], b[j - 1]))
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)least;
        }
    }
    return edits[rows][columns];
}

void text_nearest_consider(struct text_nearest *nearest, const char *name)
{
    unsigned edits = count_edits(nearest->given, name);
    /* "window" is meant as "window_tokens", however many letters are missing. */
    size_t given = strlen(nearest->given);
    if (given >= 3 && strncasecmp(nearest->given, name, given) == 0)
        edits = MIN(edits, 2);
    if (!nearest->name || edits < nearest->edits) {
        nearest->name = name;
        nearest->edits = edits;
    }
}

void hex_format(char *text, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *text++ = HEX_DIGITS[bytes[i] >> 4];
        *text++ = HEX_DIGITS[bytes[i] & 15];
    }
    *text = '\0';
}

bool hex_parse(uint8_t *bytes, const char *text, size_t digits)
{
    if (digits % 2 != 0)
        return false;
    for (size_t i = 0; i < digits; i++) {
        const char *digit = strchr(HEX_DIGITS, tolower((unsigned char)text[i]));
        if (!digit || !*digit)
            return false;
        unsigned high = i % 2 ? (unsigned)bytes[i / 2] << 4 : 0;
        bytes[i / 2] = (uint8_t)(high | (unsigned)(digit - HEX_DIGITS));
    }
    return true;
}

bool number_parse(const char *text, uint64_t max, uint64_t *value)
{
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return errno == 0 && *end == '\0' && *value <= max;
}

/* Reads digits with an optional fraction, and returns what follows them, or NULL. */
static const char *parse_decimal(const char *text, long double *value)
{
    size_t length = strspn(text, TEXT_DIGITS ".");
    char *end;
    *value = strtold(text, &end);
    return length > 0 && end == text + length ? end : NULL;
}

bool size_parse(const char *text, uint64_t *bytes)
{
    static const char PREFIXES[] = "kmgtp";
    long double value;
    const char *unit = parse_decimal(text, &value);
    if (!unit)
        return false;
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(PREFIXES, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        unit++;
        bool decimal = strcasecmp(unit, "b") == 0;
        for (const char *step = PREFIXES; step <= prefix; step++)
            value *= decimal ? 1000 : 1024;
        if (tolower((unsigned char)*unit) == 'i')
            unit++;
    }
    if ((*unit && strcasecmp(unit, "b") != 0) || value > (long double)(UINT64_C(1) << 60))
        return false;
    *bytes = (uint64_t)(value + 0.5L);
    return true;
}

bool flag_parse(const char *text, bool *flag)
{
    static const char *const WORDS[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (strcasecmp(text, WORDS[i]) == 0) {
            *flag = i % 2;
            return true;
        }
    }
    return false;
}

bool seconds_parse(const char *text, uint32_t *ms)
{
    long double seconds;
    const char *rest = parse_decimal(text, &seconds);
    if (!rest || (*rest && strcmp(rest, "s") != 0) || seconds <= 0 || seconds * 1000 > INT32_MAX)
        return false;
    *ms = MAX(1u, (uint32_t)(seconds * 1000 + 0.5L));
    return true;
}

/* 0 for a word that is no unit. */
static uint32_t unit_seconds(const char *word, size_t length)
{
    static const struct {
        const char *names; /* each between spaces */
        uint32_t seconds;
    } UNITS[] = {{" s sec secs second seconds ", 1},
                 {" m min mins minute minutes ", 60},
                 {" h hr hrs hour hours ", 60 * 60},
                 {" d day days ", 24 * 60 * 60},
                 {" w week weeks ", 7 * 24 * 60 * 60}};
    char spaced[16];
    snprintf(spaced, sizeof spaced, " %.*s ", (int)MIN(length, sizeof spaced), word);
    for (size_t i = 0; i < COUNT_OF(UNITS); i++) {
        if (strcasestr(UNITS[i].names, spaced))
            return UNITS[i].seconds;
    }
    return 0;
}

/* A guess would be costly: whoever gives 30 or 6M as a maximum age may mean days or months. */
bool duration_parse(const char *text, uint32_t *seconds)
{
    long double total = 0;
    for (const char *rest = text; *rest; rest += strspn(rest, " ")) {
        long double value;
        const char *unit = parse_decimal(rest, &value);
        if (!unit)
            return false;
        unit += strspn(unit, " ");
        size_t length = strspn(unit, TEXT_LETTERS);
        uint32_t factor = unit_seconds(unit, length);
        if (factor == 0 || (rest == text && length == 1 && *unit == 'M'))
            return false;
        total += value * factor;
        rest = unit + length;
    }
    if (total < 1 || total > 50 * 365.25L * 24 * 60 * 60)
        return false;
    *seconds = (uint32_t)(total + 0.001L);
    return true;
}

struct size_text size_format(uint64_t bytes)
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(UNITS); unit++)
        value /= 1024;
    struct size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit == 0 ? 0 : 1, value, UNITS[unit]);
    return size;
}
