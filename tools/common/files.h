/* The files that users name. The path "-" is standard input or output, and any other is expanded
 * as base/user_path.h says. */
#ifndef CAIRN_TOOLS_COMMON_FILES_H
#define CAIRN_TOOLS_COMMON_FILES_H

#include "base/bytes.h"
#include "keys/layout.h"

#include <stdio.h>

static inline bool path_is_standard(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* NULL on failure. */
FILE *file_open(const char *path, struct error *error);

/* Appends the whole file. The caller frees `contents`, after a failure too. */
enum cairn_status file_read(const char *path, uint64_t bytes_max, struct writer *contents,
                            struct error *error);

/* A path such as layouts/tp8-small.json that names nothing in the working directory stands for the
 * layout that was installed with the program. */
bool file_layout_exists(const char *path);
enum cairn_status file_read_layout(const char *path, struct layout **layout, struct error *error);
/* Like file_read(), for such a path. */
enum cairn_status file_read_layout_text(const char *path, uint64_t bytes_max,
                                        struct writer *contents, struct error *error);

/* A regular file is replaced whole or not at all, and only its owner may read it. A device or a
 * pipe is written in place. */
enum cairn_status file_write(const char *given, struct slice contents, struct error *error);

#endif
