/* Writes Prometheus' text format. */
#ifndef CAIRN_SERVER_OBSERVE_METRICS_PAGE_H
#define CAIRN_SERVER_OBSERVE_METRICS_PAGE_H

#include "base/error.h"

#include <event2/buffer.h>
#include <stdbool.h>

struct metrics_page {
    struct evbuffer *out;
    bool failed; /* for want of memory */
};

void page_print(struct metrics_page *page, const char *format, ...) PRINTF_LIKE(2);
/* The name may be followed by labels. One that ends in _total is a counter's, and any other a
 * gauge's. */
void page_write_heading(struct metrics_page *page, const char *name, const char *help);
/* Writes NAME="VALUE", whatever bytes the value has. */
void page_write_label(struct metrics_page *page, const char *name, const char *value);

#endif
