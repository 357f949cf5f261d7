/* Child processes. */
#include "tools/compare/process.h"

#include "tools/common/files.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_NS_MAX (120 * NS_PER_S)
#define TEXT_BYTES_MAX (64 * MIB)
#define LOG_TAIL_BYTES ((size_t)2000)

char *read_text(const char *path)
{
    struct writer contents = {0};
    struct error error;
    REQUIRE(file_read(path, TEXT_BYTES_MAX, &contents, &error) == CAIRN_OK, "%s", error.text);
    write_u8(&contents, 0);
    REQUIRE(!contents.failed, "out of memory");
    return (char *)contents.data;
}

bool program_exists(const char *name)
{
    for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
        int length = (int)strcspn(rest, ":");
        if (access(text_of("%.*s/%s", length, rest, name).text, X_OK) == 0)
            return true;
        rest += length;
    }
    return false;
}

struct child_process process_start(const char *const *words, int input_fd)
{
    struct child_process process = {.log = scratch_path("log")};
    int log = open(process.log.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(log >= 0 && (process.id = fork()) >= 0, "start a process: %m");
    if (process.id > 0) {
        close(log);
        return process;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input_fd >= 0 ? input_fd : open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    while (strchr(*words, '='))
        putenv((char *)*words++);
    execvp(*words, (char *const *)words);
    perror(*words);
    _exit(EXIT_FAILURE);
}

void process_fail(const struct child_process *process, const char *reason)
{
    char *log = read_text(process->log.text);
    fputs(log + strlen(log) - MIN(strlen(log), LOG_TAIL_BYTES), stderr);
    free(log);
    die("%s", reason);
}

void process_await_address(const struct child_process *process, const char *address)
{
    uint64_t deadline_ns = monotonic_ns() + START_NS_MAX;
    int fd;
    while ((fd = try_connect(address)) < 0) {
        if (waitpid(process->id, NULL, WNOHANG) != 0 || monotonic_ns() > deadline_ns)
            process_fail(process, text_of("nothing came to listen at %s", address).text);
        sleep_ms(1);
    }
    close(fd);
}

void process_await_log(const struct child_process *process, const char *text)
{
    for (uint64_t deadline_ns = monotonic_ns() + START_NS_MAX;; sleep_ms(1)) {
        char *log = read_text(process->log.text);
        bool is_there = strstr(log, text) != NULL;
        free(log);
        if (is_there)
            return;
        if (waitpid(process->id, NULL, WNOHANG) != 0 || monotonic_ns() > deadline_ns)
            process_fail(process, text_of("that program never logged \"%s\"", text).text);
    }
}

char *process_finish(struct child_process *process)
{
    int status;
    if (waitpid(process->id, &status, 0) < 0 || status != 0)
        process_fail(process, "that program failed");
    process->id = 0;
    return read_text(process->log.text);
}

static uint64_t ended_children_ns(void)
{
    struct rusage usage;
    struct timeval sum;
    getrusage(RUSAGE_CHILDREN, &usage);
    timeradd(&usage.ru_utime, &usage.ru_stime, &sum);
    return (uint64_t)sum.tv_sec * NS_PER_S + (uint64_t)sum.tv_usec * 1000;
}

uint64_t process_run(const char *const *words)
{
    uint64_t before_ns = ended_children_ns();
    struct child_process process = process_start(words, -1);
    free(process_finish(&process));
    return ended_children_ns() - before_ns;
}

void process_stop(struct child_process *process, int signal)
{
    if (process->id == 0)
        return;
    kill(process->id, signal);
    waitpid(process->id, NULL, 0);
    process->id = 0;
}

/* The number after the label in a file. */
static uint64_t read_number(const char *path, const char *label)
{
    char *text = read_text(path);
    const char *at = strstr(text, label);
    REQUIRE(at, "%s has no %s", path, label);
    at += strlen(label);
    uint64_t number = strtoull(at + strspn(at, " \t:"), NULL, 10);
    free(text);
    return number;
}

uint64_t available_memory_bytes(void)
{
    return read_number("/proc/meminfo", "MemAvailable") * KIB;
}

uint64_t process_memory_bytes(const struct child_process *process, const char *field)
{
    return read_number(text_of("/proc/%d/status", process->id).text, field) * KIB;
}

pid_t process_find_thread(const struct child_process *process, const char *name)
{
    pid_t thread = process->id;
    glob_t paths = {0};
    glob(text_of("/proc/%d/task/*/comm", process->id).text, 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char line[32];
        FILE *file = fopen(paths.gl_pathv[i], "re");
        if (!file)
            continue; /* the thread has ended */
        if (fgets(line, sizeof line, file) && strcmp(line, text_of("%s\n", name).text) == 0)
            thread = (pid_t)strtol(strstr(paths.gl_pathv[i], "task/") + strlen("task/"), NULL, 10);
        fclose(file);
    }
    globfree(&paths);
    return thread;
}

uint64_t process_thread_ns(const struct child_process *process, pid_t thread)
{
    return read_number(text_of("/proc/%d/task/%d/schedstat", process->id, thread).text, "");
}

uint64_t process_total_ns(const struct child_process *process)
{
    clockid_t clock;
    struct timespec time;
    REQUIRE(clock_getcpuclockid(process->id, &clock) == 0 && clock_gettime(clock, &time) == 0,
            "the processor time of process %d cannot be read", process->id);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}
