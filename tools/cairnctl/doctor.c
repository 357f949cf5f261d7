/* cairnctl doctor */
#include "tools/cairnctl/doctor.h"

#include "base/text.h"
#include "tools/cairnctl/commands.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* clang-format off */
#define CHECKS(X) \
    X("memory", check_memory) \
    X("memlock", check_memlock) \
    X("huge-pages", check_huge_pages) \
    X("disk-space", check_disk_space) \
    X("direct-io", check_direct_io) \
    X("io-uring", check_io_uring) \
    X("rdma", check_rdma) \
    X("gpu", check_gpu) \
    X("gpudirect", check_gpudirect) \
    X("server", check_server) \
    X("chain-roots", check_chain_roots)
/* clang-format on */

#define ROW(name, function) {name, function},
#define LISTED(name, function) " " name

static const struct doctor_check {
    const char *name;
    void (*run)(struct doctor *doctor);
} TABLE[] = {CHECKS(ROW)};

#define RESULT_WIDTH 7
#define CHECK_WIDTH 11

static const struct column COLUMNS[] = {
    {"RESULT", "result", -RESULT_WIDTH},
    {"CHECK", "check", -CHECK_WIDTH},
    {"FINDING", "finding", 0},
    {0},
};

static const char *directory;
static struct cli_list extent_directories;
static uint64_t disk_bytes;
static uint64_t ram_bytes;
static bool is_strict;

static const struct cli_option OPTIONS[] = {
    {"--dir", "DIR", "The server's --dir, in which to try direct I/O", .text = &directory,
     .is_path = true},
    {"--extent-dir", "DIR", "Each of its further drives", CLI_LIST(extent_directories),
     .is_path = true},
    {"--disk", "SIZE", "The server's --disk, to hold the free space against", .bytes = &disk_bytes},
    {"--ram", "SIZE", "The server's --ram, to hold the limits on memory and huge pages against",
     .bytes = &ram_bytes},
    {"--strict", NULL, "Fail on every result but ok", .flag = &is_strict},
    {0},
};

void doctor_report(struct doctor *doctor, enum finding finding, const char *cure,
                   const char *format, ...)
{
    static const char *const NAMES[FINDINGS] = {"ok", "note", "warning", "fault"};
    char text[2 * CAIRN_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_printable(text);
    doctor->counts[finding]++;
    if (doctor->status == CAIRN_OK)
        doctor->status = listing_add(&doctor->listing,
                                     json_pack("{ss ss ss ss?}", "check", doctor->check, "result",
                                               NAMES[finding], "finding", text, "cure", cure));
    if (cure && !doctor->run->json)
        printf("%*s  %*s  Cure: %s.\n", RESULT_WIDTH, "", CHECK_WIDTH, "", cure);
    /* A broken driver may hang the next check. */
    fflush(stdout);
}

static enum cairn_status choose(struct invocation *run, const char *name, bool *chosen)
{
    struct text_nearest nearest = {.given = name};
    for (size_t i = 0; i < COUNT_OF(TABLE); i++) {
        text_nearest_consider(&nearest, TABLE[i].name);
        if (nearest.edits == 0) {
            chosen[i] = true;
            return CAIRN_OK;
        }
    }
    return MISUSE(run, "unknown check \"%.80s\"; the nearest is \"%s\"", name, nearest.name);
}

static enum cairn_status conclude(const struct doctor *doctor)
{
    size_t faults = doctor->counts[FINDING_FAULT];
    size_t others = doctor->counts[FINDING_WARNING] + doctor->counts[FINDING_NOTE];
    struct error *error = &doctor->run->error;
    if (faults > 0)
        return FAIL(error, CAIRN_UNSUPPORTED, "found %zu fault%s", faults, faults > 1 ? "s" : "");
    if (others > 0 && is_strict)
        return FAIL(error, CAIRN_UNSUPPORTED, "%zu result%s not ok", others,
                    others > 1 ? "s are" : " is");
    return CAIRN_OK;
}

static enum cairn_status examine(struct invocation *run)
{
    bool chosen[COUNT_OF(TABLE)] = {false};
    for (size_t i = 0; i < run->operand_count; i++) {
        if (choose(run, run->operands[i], chosen) != CAIRN_OK)
            return CAIRN_INVALID;
    }
    struct doctor doctor = {.run = run,
                            .directory = directory,
                            .ram_bytes = ram_bytes,
                            .disk_bytes = disk_bytes,
                            .extent_directories = &extent_directories,
                            .listing = {.run = run, .columns = COLUMNS}};
    for (size_t i = 0; i < COUNT_OF(TABLE); i++) {
        doctor.check = TABLE[i].name;
        if (chosen[i] || run->operand_count == 0)
            TABLE[i].run(&doctor);
    }
    json_decref(doctor.server);
    if (doctor.status != CAIRN_OK)
        return FAIL_NO_MEMORY(&run->error);
    listing_end(&doctor.listing);
    return conclude(&doctor);
}

const struct command DOCTOR_COMMAND = {
    .name = "doctor",
    .usage = "[--dir DIR] [--disk SIZE] [--ram SIZE] [--strict] [CHECK]...",
    .operands_most = SIZE_MAX,
    .summary = "Check this machine and the server, and give the cure for each fault",
    .details =
        "It tries each thing with this process's rights and limits, so run it as the server\n"
        "or the engine runs. It needs no server. Only a fault makes it exit with 1; a\n"
        "warning costs speed or room, and a note is about something optional.\n"
        "Checks:" CHECKS(LISTED),
    .example = "cairnctl doctor --dir /var/lib/cairn --disk 2TiB --ram 64GiB",
    .options = OPTIONS,
    .run = examine,
};
