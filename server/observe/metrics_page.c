/* Prometheus' text format. */
#include "server/observe/metrics_page.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LABEL_BYTES_MAX 255

void page_print(struct metrics_page *page, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    page->failed |= evbuffer_add_vprintf(page->out, format, arguments) < 0;
    va_end(arguments);
}

void page_write_heading(struct metrics_page *page, const char *name, const char *help)
{
    int length = (int)strcspn(name, "{");
    bool is_counter = length > 6 && strncmp(name + length - 6, "_total", 6) == 0;
    page_print(page, "# HELP %.*s %s\n# TYPE %.*s %s\n", length, name, help, length, name,
               is_counter ? "counter" : "gauge");
}

void page_write_label(struct metrics_page *page, const char *name, const char *value)
{
    char printable[LABEL_BYTES_MAX + 1];
    char escaped[2 * LABEL_BYTES_MAX + 1];
    snprintf(printable, sizeof printable, "%s", value);
    text_make_printable(printable);
    char *end = escaped;
    for (const char *next = printable; *next; *end++ = *next++) {
        if (*next == '"' || *next == '\\')
            *end++ = '\\';
    }
    page_print(page, "%s=\"%.*s\"", name, (int)(end - escaped), escaped);
}
