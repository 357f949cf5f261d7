/* The server's log. */
#include "server/log.h"

#include "base/clock.h"
#include "base/text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define LINE_BYTES_MAX 1024
#define WARNINGS_PER_SECOND_MAX 10

static void write_line(const char *level, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static void write_line(const char *level, const char *format, va_list arguments)
{
    char text[LINE_BYTES_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    text_make_printable(text);
    char stamp[32];
    struct tm now;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &now));
    fprintf(stderr, "%s %s: %s\n", stamp, level, text);
}

#define WRITE_LINE(level, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(level, format, arguments);                                                      \
        va_end(arguments);                                                                         \
    } while (0)

void log_info(const char *format, ...)
{
    WRITE_LINE("info", format);
}

void log_error(const char *format, ...)
{
    WRITE_LINE("error", format);
}

static bool admit_warning(void)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t second;
    static unsigned count;
    pthread_mutex_lock(&mutex);
    uint64_t now = monotonic_ns() / NS_PER_S;
    if (now != second) {
        if (count > WARNINGS_PER_SECOND_MAX)
            log_info("left out %u warnings", count - WARNINGS_PER_SECOND_MAX);
        second = now;
        count = 0;
    }
    bool admitted = ++count <= WARNINGS_PER_SECOND_MAX;
    pthread_mutex_unlock(&mutex);
    return admitted;
}

void log_warning(const char *format, ...)
{
    if (admit_warning())
        WRITE_LINE("warning", format);
}
