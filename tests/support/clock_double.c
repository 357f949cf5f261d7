/* A test double of the monotonic clock, for LD_PRELOAD. It is ahead of the real one by a second for
 * each byte of the file $CLOCK_DOUBLE_FILE, so a test decides when a long time limit runs out. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static time_t seconds_ahead(void)
{
    const char *path = getenv("CLOCK_DOUBLE_FILE");
    struct stat file;
    return path && stat(path, &file) == 0 ? file.st_size : 0;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (result == 0 && clock_id == CLOCK_MONOTONIC)
        tp->tv_sec += seconds_ahead();
    return result;
}

/* All of the client's timed waits are on the monotonic clock. */
int pthread_cond_timedwait(pthread_cond_t *cond, pthread_mutex_t *mutex,
                           const struct timespec *abstime)
{
    __typeof__(pthread_cond_timedwait) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
    struct timespec deadline = {.tv_sec = abstime->tv_sec - seconds_ahead(),
                                .tv_nsec = abstime->tv_nsec};
    return real(cond, mutex, &deadline);
}
