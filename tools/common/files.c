/* The files that users name. */
#include "tools/common/files.h"

#include "base/text.h"
#include "base/user_path.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)

FILE *file_open(const char *path, struct error *error)
{
    char expanded[PATH_MAX];
    if (path_is_standard(path))
        return stdin;
    if (user_path_expand(path, expanded, error) != CAIRN_OK)
        return NULL;
    FILE *file = fopen(expanded, "re");
    if (!file)
        error_set(error, "%m");
    return file;
}

static enum cairn_status read_stream(FILE *file, uint64_t bytes_max, struct writer *contents,
                                     struct error *error)
{
    while (!feof(file)) {
        uint8_t piece[READ_BYTES];
        size_t bytes = fread(piece, 1, sizeof piece, file);
        if (ferror(file))
            return FAIL(error, CAIRN_SYSTEM_ERROR, "%m");
        if (contents->bytes + bytes > bytes_max)
            return FAIL(error, CAIRN_LIMIT, "it is over the limit of %s",
                        size_format(bytes_max).text);
        write_raw(contents, piece, bytes);
        if (contents->failed)
            return FAIL_NO_MEMORY(error);
    }
    return CAIRN_OK;
}

enum cairn_status file_read(const char *path, uint64_t bytes_max, struct writer *contents,
                            struct error *error)
{
    FILE *file = file_open(path, error);
    enum cairn_status status =
        file ? read_stream(file, bytes_max, contents, error) : CAIRN_SYSTEM_ERROR;
    if (file && file != stdin)
        fclose(file);
    if (status != CAIRN_OK)
        error_prefix(error, "read %s", path_is_standard(path) ? "standard input" : path);
    return status;
}

/* Returns `path`, or `installed` after filling it in. */
static const char *locate_layout(const char *path, char installed[PATH_MAX])
{
    char program[PATH_MAX];
    if (strncmp(path, "layouts/", strlen("layouts/")) != 0 || access(path, F_OK) == 0 ||
        !realpath("/proc/self/exe", program))
        return path;
    int length = snprintf(installed, PATH_MAX, "%s/../share/cairn/%s", dirname(program), path);
    return length < PATH_MAX && access(installed, F_OK) == 0 ? installed : path;
}

bool file_layout_exists(const char *path)
{
    char installed[PATH_MAX];
    char expanded[PATH_MAX];
    struct stat facts;
    return user_path_expand(path, expanded, &(struct error){0}) == CAIRN_OK &&
           stat(locate_layout(expanded, installed), &facts) == 0 && !S_ISDIR(facts.st_mode);
}

enum cairn_status file_read_layout_text(const char *path, uint64_t bytes_max,
                                        struct writer *contents, struct error *error)
{
    char installed[PATH_MAX];
    return file_read(locate_layout(path, installed), bytes_max, contents, error);
}

enum cairn_status file_read_layout(const char *path, struct layout **layout, struct error *error)
{
    struct writer json = {0};
    enum cairn_status status = file_read_layout_text(path, LAYOUT_JSON_BYTES_MAX, &json, error);
    if (status == CAIRN_OK) {
        status = layout_parse((const char *)json.data, json.bytes, layout, error);
        if (status != CAIRN_OK)
            error_prefix(error, "%s", path);
    }
    writer_free(&json);
    return status;
}

/* The functions below leave the cause of a failure in errno. */
static bool write_and_close(int fd, struct slice contents)
{
    if (fd < 0)
        return false;
    while (contents.bytes > 0) {
        ssize_t written = write(fd, contents.data, contents.bytes);
        if (written < 0)
            break;
        contents.data += written;
        contents.bytes -= (size_t)written;
    }
    return close(fd) == 0 && contents.bytes == 0;
}

static bool write_and_rename(const char *path, struct slice contents)
{
    char directory[PATH_MAX];
    char temporary[PATH_MAX + 16];
    snprintf(directory, sizeof directory, "%s", path);
    snprintf(temporary, sizeof temporary, "%s/.cairn-XXXXXX", dirname(directory));
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return false;
    if (write_and_close(fd, contents) && rename(temporary, path) == 0)
        return true;
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

static bool replace(const char *path, struct slice contents)
{
    /* Signals wait, so that Ctrl-C leaves no temporary file. A size limit is just an error. */
    sigset_t all, before;
    sigfillset(&all);
    signal(SIGXFSZ, SIG_IGN);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    char target[PATH_MAX]; /* a link stays a link */
    bool done = write_and_rename(realpath(path, target) ? target : path, contents);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return done;
}

enum cairn_status file_write(const char *given, struct slice contents, struct error *error)
{
    char path[PATH_MAX];
    if (user_path_expand(given, path, error) != CAIRN_OK) {
        error_prefix(error, "write %.200s", given);
        return CAIRN_INVALID;
    }
    struct stat facts;
    bool done;
    if (path_is_standard(path))
        done = write_and_close(dup(STDOUT_FILENO), contents);
    else if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        done = write_and_close(open(path, O_WRONLY | O_CLOEXEC), contents);
    else
        done = replace(path, contents);
    return done ? CAIRN_OK
                : FAIL(error, CAIRN_SYSTEM_ERROR, "write %.200s: %m",
                       path_is_standard(path) ? "to standard output" : path);
}
