/* Child processes. */
#include "tools/compare/process.h"

#include "tools/common/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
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

struct process process_start(const char *const *words, int input_fd)
{
    struct process process = {.log = scratch_path("log")};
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

void process_fail(const struct process *process, const char *reason)
{
    char *log = read_text(process->log.text);
    fputs(log + strlen(log) - MIN(strlen(log), LOG_TAIL_BYTES), stderr);
    free(log);
    die("%s", reason);
}

void process_await_address(const struct process *process, const char *address)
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

char *process_finish(struct process *process)
{
    int status;
    if (waitpid(process->id, &status, 0) < 0 || status != 0)
        process_fail(process, "that program failed");
    process->id = 0;
    return read_text(process->log.text);
}

void process_stop(struct process *process, int signal)
{
    if (process->id == 0)
        return;
    kill(process->id, signal);
    waitpid(process->id, NULL, 0);
    process->id = 0;
}

/* The number after the label in a file of /proc/ID. */
static double read_number(const struct process *process, const char *file, const char *label)
{
    char *text = read_text(text_of("/proc/%d/%s", process->id, file).text);
    const char *at = strstr(text, label);
    REQUIRE(at, "/proc/%d/%s has no %s", process->id, file, label);
    at += strlen(label);
    double number = strtod(at + strspn(at, " \t:"), NULL);
    free(text);
    return number;
}

uint64_t process_memory_bytes(const struct process *process, const char *field)
{
    return (uint64_t)read_number(process, "status", field) * KIB;
}

uint64_t process_main_thread_ns(const struct process *process)
{
    return (uint64_t)read_number(process, "schedstat", "");
}
