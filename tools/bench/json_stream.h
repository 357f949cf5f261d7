/* The JSON objects of a file of any length, one at a time: one on each line, indented, or as the
 * items of an array. */
#ifndef CAIRN_TOOLS_BENCH_JSON_STREAM_H
#define CAIRN_TOOLS_BENCH_JSON_STREAM_H

#include "base/bytes.h"
#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

/* Start it as {.file = file}, and free `text` at the end. */
struct json_stream {
    FILE *file;
    size_t line; /* on which the last object, or the failure, starts */
    size_t line_ends;
    struct writer text;
};

/* `*object` is for json_decref(), and NULL at the file's end. An integer that may not fit in 64
 * signed bits arrives as a string of its digits. */
enum cairn_status json_stream_next(struct json_stream *stream, json_t **object,
                                   struct error *error);

#endif
