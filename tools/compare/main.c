/* cairn-compare: Cairn beside its peers and this machine's limits. tools/compare/run drives it. */
#include "base/command_line.h"
#include "base/system.h"
#include "base/text.h"
#include "tools/compare/benchmarks.h"
#include "tools/compare/figures.h"
#include "tools/compare/process.h"

#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define ROUNDS_MAX 1000
#define OBJECTS_MAX 10000000
#define DEFAULT_CLIENT_THREADS_MAX 8

static const struct benchmark {
    const char *name;
    void (*run)(void);
    const char *summary;
} ROWS[] = {
    {"prefix", bench_prefix, "Store and restore a 32K-token prefix, beside the peers and limits"},
    {"small", bench_small, "The same with objects of 64 KiB"},
    {"lookup", bench_lookup, "A lookup and a batched exists of 128K tokens on eight ranks"},
    {"gets", bench_gets, "Gets of one 4 KiB object a call, from 32 clients"},
    {"beside", bench_beside, "That lookup beside a restore over tcp://"},
    {"scale", bench_scale, "Ten times the objects, the prefix's length and the clients"},
    {"index", bench_index, "The store thread's time for each object"},
    {"chunks", bench_chunks, "The store thread's time for a prompt that is stored in chunks"},
    {"stalls", bench_stalls,
     "The longest stall of a lookup during large jobs, and a purge's memory"},
    {"disk", bench_disk, "A sustained store to the disk, and a cold restore, beside fio"},
    {"space", bench_space, "Disk space under random deletes"},
    {"replace", bench_replace, "The server's time when large objects replace tiny ones on a disk"},
    {"overload", bench_overload,
     "Whole prefixes and a hot restore, while puts outrun a slowed disk"},
    {"pack", bench_pack, "Packed beside plain objects: capacity, unix:, a paced link and the disk"},
    {"start", bench_start, "The start with a million objects, and the server's memory"},
    {"rdma", bench_rdma, "Store and restore over rdma://, beside perftest"},
};

static bool wants_help;
static bool skips_peers;

/* clang-format off */
static const struct cli_option OPTIONS[] = {
    {"--layouts", "DIR", "The repository's layouts",
     .unset = "layouts", .text = &settings.layouts, .is_path = true},
    {"--dir", "DIR", "Where the disk rows write, up to 8 GiB",
     .unset = "/var/tmp", .text = &settings.directory, .is_path = true},
    {"--programs", "DIR", "The directory of the cairn-server and cairnctl to measure",
     .unset = "this program's", .text = &settings.programs, .is_path = true},
    {"--rounds", "N", "The measurements that each median is taken from",
     .unset = "7", .count = &settings.rounds, .most = ROUNDS_MAX},
    {"--case", "NAME", "Only this case of the row stalls or pack; see docs/performance.md",
     .text = &settings.row_case},
    {"--objects", "N", "The size of the store in the row stalls",
     .unset = "300000, and then 3000000", .count = &settings.stall_objects, .most = OBJECTS_MAX},
    {"--mooncake", "FILE", "The path of mooncake_peer.py; without it Mooncake is left out",
     .text = &settings.mooncake, .is_path = true},
    {"--values", "FILE", "The output of keys_and_values.py; without it the row pack is left out",
     .text = &settings.values, .is_path = true},
    {"--rdma-host", "IP", "An address of this machine's RDMA device, for the row rdma",
     .text = &settings.rdma_host},
    {"--no-peers", NULL, "Leave out the peers, fio and perftest", .flag = &skips_peers},
    {"--quick", NULL, "Use tiny sizes, which test the benchmark and measure nothing",
     .flag = &settings.is_quick},
    {"--help", NULL, "Print this text", .flag = &wants_help},
    {0},
};
/* clang-format on */

static void print_help(void)
{
    puts("Usage: cairn-compare [OPTION]... [ROW]...\n\n"
         "Starts Cairn, and the peers that are in PATH, and measures the rows, or all of them.\n"
         "Figures go to standard output as JSON lines, and to standard error as text.\n\n"
         "Options:");
    option_table_print_help(OPTIONS, stdout);
    puts("\nRows:");
    for (size_t i = 0; i < COUNT_OF(ROWS); i++)
        printf("  %-8s %s\n", ROWS[i].name, ROWS[i].summary);
}

static _Noreturn void refuse(const char *reason)
{
    struct short_text text;
    snprintf(text.text, sizeof text.text, "%s", reason);
    text_make_printable(text.text);
    fprintf(stderr, "cairn-compare: %s\nTry cairn-compare --help.\n", text.text);
    exit(EXIT_USAGE);
}

static size_t find_row(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        if (strcmp(ROWS[i].name, name) == 0)
            return i;
    }
    refuse(text_of("there is no row \"%.100s\"", name).text);
}

static const char *own_directory(void)
{
    static char path[PATH_MAX];
    REQUIRE(readlink("/proc/self/exe", path, sizeof path - 1) > 0, "find this program: %m");
    return dirname(path);
}

/* Fills the settings, and returns a bit for each row that is to run. */
static uint32_t read_command_line(char **arguments)
{
    static struct kept_text *paths;
    struct command_line line = {.rest = arguments + 1, .tables = {OPTIONS}, .texts = &paths};
    struct error error;
    uint32_t rows = 0;
    char *operand;
    settings = (struct compare_settings){.layouts = "layouts", .directory = "/var/tmp"};
    do {
        if (!command_line_next(&line, &operand, &error))
            refuse(error.text);
        if (operand)
            rows |= UINT32_C(1) << find_row(operand);
    } while (operand);
    if (settings.row_case && !bench_stalls_has_case(settings.row_case) &&
        !bench_pack_has_case(settings.row_case))
        refuse(text_of("there is no case \"%.100s\"", settings.row_case).text);
    if (!settings.programs)
        settings.programs = own_directory();
    if (settings.rounds == 0)
        settings.rounds = sized(7, 1);
    settings.has_peers = !skips_peers;
    settings.threads = MIN(core_count(), DEFAULT_CLIENT_THREADS_MAX);
    return rows ? rows : UINT32_MAX;
}

static void describe_machine(void)
{
    struct utsname kernel;
    char *processors = read_text("/proc/cpuinfo");
    const char *model = strstr(processors, "model name\t: ");
    uname(&kernel);
    model = model ? strchr(model, ':') + 2 : kernel.machine;
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    note_print(settings.rdma_host ? "Machine of the row rdma" : "Machine",
               text_of("%u cores of %.*s, %s, Linux %.*s", core_count(), (int)strcspn(model, "\n"),
                       model, size_format(bytes).text, (int)strcspn(kernel.release, "-"),
                       kernel.release)
                   .text);
    if (!settings.rdma_host)
        note_print("Rounds",
                   text_of("%" PRIu64 "; at most 5 starts, 3 on the disk, and 1 of each stall",
                           settings.rounds)
                       .text);
    free(processors);
}

int main(int count, char **arguments)
{
    (void)count;
    uint32_t rows = read_command_line(arguments);
    if (wants_help) {
        print_help();
        return EXIT_SUCCESS;
    }
    signal(SIGPIPE, SIG_IGN);
    /* A new namespace would have no RDMA device. */
    settings.is_isolated = !settings.rdma_host && isolate_network();
    scratch_create();
    describe_machine();
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        if (!(rows >> i & 1))
            continue;
        uint64_t start_ns = monotonic_ns();
        ROWS[i].run();
        figures_print();
        fprintf(stderr, "The row %s took %.0f s.\n", ROWS[i].name,
                (double)(monotonic_ns() - start_ns) / NS_PER_S);
    }
    return EXIT_SUCCESS;
}
