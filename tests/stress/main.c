/*
 * stress ADDRESS mapped|unmapped SEED COUNT
 *
 * Runs engines against a server that has no other client, and freezes and kills them, until every
 * kind of event has happened COUNT times. Then no byte may be wrong, and nothing may be in use.
 * The seed fixes each process's choices, but not how they interleave.
 */
#include "tests/stress/stress.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first is never killed, so that its leaks add up. */
#define ENGINES 3
#define CALLS_BETWEEN_FAULTS_MAX 60

struct run *run;
static pid_t engines[ENGINES];

static const char *const EVENT_NAMES[] = {
#define X(name) #name,
    EVENTS(X)
#undef X
};

void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false (last error: %s)\n", file, line, condition,
            cairn_last_error());
    _exit(EXIT_FAILURE);
}

static pid_t start_engine(uint64_t *random)
{
    uint64_t seed = random_below(random, UINT32_MAX);
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    engine_run(seed);
    exit(EXIT_SUCCESS);
}

static bool have_calls_ended(unsigned count)
{
    for (size_t i = 0; i < ENGINES; i++)
        REQUIRE(waitpid(engines[i], NULL, WNOHANG) == 0);
    return run->ended_calls >= count;
}

static void let_calls_pass(uint64_t *random)
{
    unsigned count = run->ended_calls + 1 + random_below(random, CALLS_BETWEEN_FAULTS_MAX);
    WAIT_UNTIL(have_calls_ended(count));
}

static int signal_and_wait(pid_t pid, int signal_number)
{
    int status;
    REQUIRE(kill(pid, signal_number) == 0 && waitpid(pid, &status, WUNTRACED) == pid);
    return status;
}

static void inflict_a_fault(uint64_t *random)
{
    size_t victim = random_below(random, ENGINES);
    if (victim == 0 || random_below(random, 3) == 0) {
        REQUIRE(WIFSTOPPED(signal_and_wait(engines[victim], SIGSTOP)));
        run->events[EVENT_frozen]++;
        let_calls_pass(random);
        if (victim == 0 || random_below(random, 2) == 0) {
            REQUIRE(kill(engines[victim], SIGCONT) == 0);
            return;
        }
    }
    REQUIRE(signal_and_wait(engines[victim], SIGKILL) == W_EXITCODE(0, SIGKILL));
    run->events[EVENT_killed]++;
    engines[victim] = start_engine(random);
}

static bool has_seen_enough(unsigned count)
{
    bool enough = true;
    for (size_t i = 0; i < EVENT_COUNT; i++)
        enough &= run->events[i] >= count;
    return enough;
}

/* The server's gauge counts only the holds of lookups. */
static bool is_any_object_held(struct cairn_cache *cache)
{
    bool is_held = false;
    uint64_t cursor = 0;
    do {
        struct cairn_page *page;
        REQUIRE(cairn_list(cache, cursor, NULL, &page) == CAIRN_OK);
        for (size_t i = 0; i < page->count; i++)
            is_held |= (page->infos[i].flags & CAIRN_INFO_HELD) != 0;
        cursor = page->cursor;
        cairn_free(page);
    } while (cursor != 0);
    return is_held;
}

/* No gauge shows a page that is still pinned, but an object as large as the RAM needs them all. */
static void check_all_ram_is_usable(struct cairn_client *client, struct cairn_cache *cache)
{
    size_t bytes = (size_t)on_server(client, "ram_limit_bytes");
    struct cairn_segment segment = {calloc(1, bytes), bytes};
    struct cairn_object blob = {2, 0, 0, 8, (const uint8_t *)"all RAM", &segment, 1};
    REQUIRE(cairn_put(cache, NULL, &blob, 1, NULL) == CAIRN_OK && blob.moved_bytes == bytes);
    free(segment.address);
}

static void check_server(void)
{
    struct cairn_client *client;
    struct cairn_cache *cache = connect_and_open(&client);
    WAIT_UNTIL(on_server(client, "waiters") == 0);
    /* The last is this client's monitor. */
    WAIT_UNTIL(on_server(client, "connections") == in_use(client, "idle_links") + 1);
    WAIT_UNTIL(on_server(client, "quarantined_bytes") == 0);
    WAIT_UNTIL(on_server(client, "claims") == 0);
    WAIT_UNTIL(on_server(client, "holds") == 0 && !is_any_object_held(cache));
    REQUIRE(check_all_stored(cache) > 0);
    check_all_ram_is_usable(client, cache);
    cairn_close(client);
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: stress ADDRESS mapped|unmapped SEED COUNT\n");
        return 2;
    }
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(run != MAP_FAILED);
    run->address = argv[1];
    run->connect_flags = strcmp(argv[2], "unmapped") == 0 ? CAIRN_CONNECT_NO_MAPPING : 0;
    uint64_t random = strtoull(argv[3], NULL, 10);
    contents_init(random);
    for (size_t i = 0; i < ENGINES; i++)
        engines[i] = start_engine(&random);
    for (unsigned count = (unsigned)strtoul(argv[4], NULL, 10); !has_seen_enough(count);) {
        let_calls_pass(&random);
        inflict_a_fault(&random);
    }
    run->is_over = true;
    for (size_t i = 0; i < ENGINES; i++) {
        int status;
        REQUIRE(waitpid(engines[i], &status, 0) == engines[i] && status == 0);
    }
    check_server();
    for (size_t i = 0; i < EVENT_COUNT; i++)
        printf("%s %u\n", EVENT_NAMES[i], run->events[i]);
    return EXIT_SUCCESS;
}
