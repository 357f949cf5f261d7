/*
 * The GPU suite's runner. CK_RUN_SUITE picks a transport and CK_RUN_CASE a test. The RDMA cases run
 * if CAIRN_TEST_RDMA_HOST is the address of a local card.
 */
#include "tests/gpu/suite.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

#define TESTS_MAX 128

static const char *const TRANSPORT_NAMES[] = {"mapped", "unmapped", "tcp", "rdma"};

static struct {
    const TTest *test;
    unsigned conditions;
} tests[TESTS_MAX];
static size_t test_count;

void suite_register(const TTest *test, unsigned conditions)
{
    if (test_count == TESTS_MAX)
        abort();
    tests[test_count].test = test;
    tests[test_count++].conditions = conditions;
}

void give_up(const char *file, int line, const char *format, ...)
{
    char text[3500];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    _ck_assert_failed(file, line, "", "%s", text);
    abort();
}

/* In a child, since CUDA does not survive the fork before each test. */
static int count_gpus(void)
{
    int count = 0;
    pid_t child = fork();
    if (child == 0)
        _exit(cuInit(0) == CUDA_SUCCESS && cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0);
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) {
        fprintf(stderr, "Counting the GPUs failed.\n");
        exit(EXIT_FAILURE);
    }
    return WEXITSTATUS(status);
}

static bool is_in_guest(void)
{
    return rig.rdma_host && strcmp(rig.rdma_host, "192.0.2.1") == 0 &&
           access("/sys/class/infiniband/rxe1", F_OK) == 0;
}

static const char *missing(unsigned conditions, int gpus)
{
    if (!(conditions & EVERY_TRANSPORT & ~RDMA) && !rig.rdma_host)
        return NULL; /* reported for all of them at once */
    if ((conditions & NEEDS_DOUBLE) && !rig.fake)
        return "the double";
    if ((conditions & NEEDS_TWO_GPUS) && gpus < 2)
        return "two GPUs";
    if ((conditions & NEEDS_GUEST) && !is_in_guest())
        return "the guest, with two devices";
    return NULL;
}

static void add_case(Suite *suite, const TTest *test, int transport)
{
    TCase *test_case = tcase_create(test->name);
    tcase_set_timeout(test_case, 2 * PATIENCE_MS / 1000.0);
    tcase_add_loop_test(test_case, test, transport, transport + 1);
    suite_add_tcase(suite, test_case);
}

static SRunner *collect(int gpus)
{
    SRunner *runner = srunner_create(NULL);
    Suite *suites[COUNT_OF(TRANSPORT_NAMES)];
    size_t transports = COUNT_OF(suites) - !rig.rdma_host;
    for (size_t k = 0; k < transports; k++)
        srunner_add_suite(runner, suites[k] = suite_create(TRANSPORT_NAMES[k]));
    if (!rig.rdma_host)
        printf("Skipped the RDMA cases: CAIRN_TEST_RDMA_HOST is not set.\n");
    for (size_t i = 0; i < test_count; i++) {
        const char *need = missing(tests[i].conditions, gpus);
        if (need)
            printf("Skipped %s: it needs %s.\n", tests[i].test->name, need);
        for (size_t k = 0; !need && k < transports; k++) {
            if (tests[i].conditions & 1U << k)
                add_case(suites[k], tests[i].test, 1 << k);
        }
    }
    fflush(stdout);
    return runner;
}

int main(void)
{
    int gpus = count_gpus();
    if (gpus == 0) {
        printf("Skipped: there is no usable GPU.\n");
        return EXIT_SKIPPED;
    }
    rig.fake = dlsym(RTLD_DEFAULT, "cuda_double");
    rig.rdma_host = getenv("CAIRN_TEST_RDMA_HOST");
    rig.directory = scratch_create();
    SRunner *runner = collect(gpus);
    srunner_set_fork_status(runner, CK_FORK);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    scratch_remove(rig.directory);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
