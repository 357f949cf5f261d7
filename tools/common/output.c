/* Results on standard output, as JSON or as aligned text. */
#include "tools/common/output.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* ASCII alone, which escapes the controls beyond U+007F too. */
#define JSON_FLAGS (JSON_ENSURE_ASCII | JSON_ENCODE_ANY)
#define NAME_WIDTH 22
#define INDENT_WIDTH 2
#define LINE_WIDTH 96
#define CELL_BYTES 1024

enum cairn_status report_parse(struct invocation *run, enum cairn_status status, char *text,
                               json_t **report)
{
    if (cli_check(run, status) != CAIRN_OK)
        return status;
    json_error_t syntax;
    *report = json_loads(text, 0, &syntax);
    cairn_free(text);
    return *report ? CAIRN_OK
                   : FAIL(&run->error, CAIRN_PROTOCOL_ERROR, "the server's JSON: %s", syntax.text);
}

enum cairn_status report_fetch(struct invocation *run, report_call_fn *call, json_t **report)
{
    char *text = NULL;
    enum cairn_status status = call(run->client, REPORT_OPTIONS(run, .flags = 0), &text);
    return report_parse(run, status, text, report);
}

enum cairn_status output_json(struct invocation *run, json_t *value)
{
    if (!(value = with_caveats(value, &run->caveats)))
        return FAIL_NO_MEMORY(&run->error);
    json_dumpf(value, stdout, JSON_FLAGS | JSON_INDENT(INDENT_WIDTH));
    putchar('\n');
    json_decref(value);
    return CAIRN_OK;
}

static void print_text(int width, const char *text)
{
    char cell[CELL_BYTES];
    snprintf(cell, sizeof cell, "%s", text);
    text_make_printable(cell);
    printf("%*s", width, cell);
}

void output_text(const char *format, ...)
{
    char text[CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    print_text(0, text);
}

void output_paragraph(const char *text)
{
    for (size_t column = 0; *text; text += strspn(text, " ")) {
        size_t word = strcspn(text, " ");
        bool breaks = column > 0 && column + 1 + word > LINE_WIDTH;
        fputs(breaks ? "\n" : column > 0 ? " " : "", stdout);
        column = breaks || column == 0 ? word : column + 1 + word;
        output_text("%.*s", (int)word, text);
        text += word;
    }
    putchar('\n');
}

/* A field named "bytes" is one object's size, which people need exactly. Totals are rounded. */
static bool is_total_bytes(const char *name)
{
    const char *suffix = strrchr(name, '_');
    return suffix && strcmp(suffix, "_bytes") == 0;
}

static void print_value(int width, const char *name, const json_t *value)
{
    if (json_is_string(value))
        print_text(width, json_string_value(value));
    else if (json_is_integer(value) && is_total_bytes(name))
        print_text(width, size_format((uint64_t)json_integer_value(value)).text);
    else if (json_is_integer(value))
        printf("%*" JSON_INTEGER_FORMAT, width, json_integer_value(value));
    else if (json_is_boolean(value))
        print_text(width, json_is_true(value) ? "yes" : "no");
    else if (!value || json_is_null(value))
        print_text(width, "-");
    else if (!json_is_array(value))
        json_dumpf(value, stdout, JSON_FLAGS);
    for (size_t i = 0; i < json_array_size(value); i++) {
        fputs(i > 0 ? ", " : "", stdout);
        print_value(0, name, json_array_get(value, i));
    }
}

static void print_fields(json_t *record, int indent)
{
    const char *name;
    json_t *value;
    json_object_foreach (record, name, value) {
        printf("%*s", indent, "");
        if (json_is_object(value)) {
            print_text(0, name);
            putchar('\n');
            print_fields(value, indent + INDENT_WIDTH);
            continue;
        }
        if (json_is_object(json_array_get(value, 0))) {
            print_text(0, name);
            for (size_t i = 0; i < json_array_size(value); i++) {
                putchar('\n');
                print_fields(json_array_get(value, i), indent + INDENT_WIDTH);
            }
            continue;
        }
        print_text(indent - NAME_WIDTH, name);
        putchar(' ');
        print_value(0, name, value);
        putchar('\n');
    }
}

enum cairn_status output_record(struct invocation *run, json_t *record)
{
    if (run->json || !record)
        return output_json(run, record);
    print_fields(record, 0);
    json_decref(record);
    return CAIRN_OK;
}

/* The titles, without a row. */
static void print_row(const struct column *columns, const json_t *row)
{
    for (const struct column *column = columns; column->title; column++) {
        if (row)
            print_value(column->width, column->field, json_object_get(row, column->field));
        else
            print_text(column->width, column->title);
        fputs(column[1].title ? "  " : "\n", stdout);
    }
}

enum cairn_status listing_add(struct listing *listing, json_t *row)
{
    if (!row)
        return FAIL_NO_MEMORY(&listing->run->error);
    if (listing->run->json) {
        fputs(listing->rows == 0 ? "[\n  " : ",\n  ", stdout);
        json_dumpf(row, stdout, JSON_FLAGS);
    } else {
        if (listing->rows == 0)
            print_row(listing->columns, NULL);
        print_row(listing->columns, row);
    }
    listing->rows++;
    json_decref(row);
    return CAIRN_OK;
}

void listing_end(const struct listing *listing)
{
    if (listing->run->json)
        puts(listing->rows == 0 ? "[]" : "\n]");
    else if (listing->rows == 0)
        print_row(listing->columns, NULL);
}
