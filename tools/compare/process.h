/* Child processes. None outlives the benchmark. */
#ifndef CAIRN_TOOLS_COMPARE_PROCESS_H
#define CAIRN_TOOLS_COMPARE_PROCESS_H

#include "tools/compare/harness.h"

#include <sys/types.h>

/* Makes malloc() ask for huge pages, which Cairn's pool has too. */
#define HUGE_MALLOC "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"

struct child_process {
    pid_t id; /* 0: none */
    struct short_text log;
};

/* A list of words. Those at its front that look like NAME=VALUE go into the environment. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A whole file, for free(). */
char *read_text(const char *path);

bool program_exists(const char *name);
/* Its output goes to its log. `input_fd` is its standard input, or -1. */
struct child_process process_start(const char *const *words, int input_fd);
/* Returns as soon as it accepts connections. */
void process_await_address(const struct child_process *process, const char *address);
/* Returns as soon as its log has the text. */
void process_await_log(const struct child_process *process, const char *text);
/* Shows its log, and dies. */
_Noreturn void process_fail(const struct child_process *process, const char *reason);
/* Waits for its success, and returns its output, for free(). */
char *process_finish(struct child_process *process);
/* Runs a program, which must succeed, and returns the processor time that it took. */
uint64_t process_run(const char *const *words);
void process_stop(struct child_process *process, int signal);

uint64_t available_memory_bytes(void);
/* A field of /proc/ID/status, such as "RssAnon". */
uint64_t process_memory_bytes(const struct child_process *process, const char *field);
/* The thread with this name, or the main thread if none has it. */
pid_t process_find_thread(const struct child_process *process, const char *name);
/* Its processor time. The kernel updates it when the thread stops running, and at each tick. */
uint64_t process_thread_ns(const struct child_process *process, pid_t thread);
/* That of all its threads, including those that have ended. */
uint64_t process_total_ns(const struct child_process *process);

#endif
