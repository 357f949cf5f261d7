/* The reason that goes with a failed status. */
#ifndef CAIRN_BASE_ERROR_H
#define CAIRN_BASE_ERROR_H

#include "base/macros.h"

#include <cairn.h>

struct error {
    char text[CAIRN_MESSAGE_BYTES];
};

/* The text may quote anything: it comes out as one printable line. `%m` is errno's text. */
void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Puts context before the text: "context: text". */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Sets the text and yields the status: return FAIL(error, CAIRN_INVALID, "..."); */
#define FAIL(error, status, ...) (error_set((error), __VA_ARGS__), (status))
#define FAIL_NO_MEMORY(error) FAIL((error), CAIRN_NO_MEMORY, "out of memory")

#endif
