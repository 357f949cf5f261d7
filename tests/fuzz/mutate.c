/* PROGRAM DIRECTORY: feeds a parser each file, then every cut and a fixed set of mutations of it.
 */
#include "base/macros.h"
#include "tests/fuzz/fuzz.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* In memory of its exact size, so that a sanitizer sees a read beyond it. */
static void feed(const uint8_t *data, size_t bytes)
{
    uint8_t *copy = malloc(MAX(bytes, 1));
    assert(copy);
    LLVMFuzzerTestOneInput(memcpy(copy, data, bytes), bytes);
    free(copy);
}

static void mutate(uint8_t *data, size_t bytes)
{
    feed(data, bytes);
    for (size_t at = 0; at < bytes; at++) {
        uint8_t original = data[at];
        const uint8_t others[] = {0, UINT8_MAX, '9', original ^ 1, original ^ 0x40};
        feed(data, at);
        for (size_t i = 0; i < COUNT_OF(others); i++) {
            data[at] = others[i];
            feed(data, bytes);
        }
        data[at] = original;
    }
}

int main(int count, char **arguments)
{
    char pattern[PATH_MAX];
    glob_t found;
    assert(count == 2);
    snprintf(pattern, sizeof pattern, "%s/*", arguments[1]);
    if (glob(pattern, 0, NULL, &found) != 0) {
        fprintf(stderr, "%s has no inputs\n", arguments[1]);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        static uint8_t data[64 * KIB];
        FILE *file = fopen(found.gl_pathv[i], "rb");
        assert(file);
        mutate(data, fread(data, 1, sizeof data, file));
        fclose(file);
    }
    globfree(&found);
    return EXIT_SUCCESS;
}
