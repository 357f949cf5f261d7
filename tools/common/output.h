/*
 * Results on standard output. A command builds JSON values, and these print them as JSON or as
 * aligned text, so that the two forms cannot disagree. No control character reaches a terminal.
 *
 * Each function takes over its value, and reports NULL as a lack of memory.
 */
#ifndef CAIRN_TOOLS_COMMON_OUTPUT_H
#define CAIRN_TOOLS_COMMON_OUTPUT_H

#include "base/json.h"
#include "tools/common/cli.h"

enum cairn_status output_json(struct invocation *run, json_t *value);
/* As text, an object is one field a line. */
enum cairn_status output_record(struct invocation *run, json_t *record);

/* Part of a line, which may quote anything. */
void output_text(const char *format, ...) PRINTF_LIKE(1);
/* Likewise a whole paragraph, broken into lines at its spaces. */
void output_paragraph(const char *text);

struct column {
    const char *title; /* NULL ends a table */
    const char *field;
    int width; /* negative: aligned to the left. Users' text goes last, with a width of 0. */
};

/* Rows are printed as they come, so a listing of any length takes no memory. */
struct listing {
    struct invocation *run;
    const struct column *columns;
    size_t rows;
};

enum cairn_status listing_add(struct listing *listing, json_t *row);
/* Only for a complete listing: one that broke off must not parse as JSON. */
void listing_end(const struct listing *listing);

/* One of libcairn's calls that give a report as JSON. */
typedef enum cairn_status report_call_fn(struct cairn_client *, const struct cairn_options *,
                                         char **);

enum cairn_status report_fetch(struct invocation *run, report_call_fn *call, json_t **report);
/* Takes over the text of such a call, which has just returned `status`. */
enum cairn_status report_parse(struct invocation *run, enum cairn_status status, char *text,
                               json_t **report);

#endif
