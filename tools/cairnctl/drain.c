/* cairnctl drain and cairnctl copy */
#include "base/clock.h"
#include "client/copy/copy.h"
#include "cluster/url.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define DEFAULT_BYTES_PER_S (256 * MIB)
#define TERMINAL_PROGRESS_MS 200
#define LOG_PROGRESS_MS 5000

static struct {
    struct copy_settings copy;
    bool cancels;
    const char *selector;
    const char *to;
    const char *to_secret_file;
    const char *to_tls_ca_file;
    const char *to_tenant;
} given;

#define RATE_OPTION                                                                                \
    {                                                                                              \
        "--rate", "SIZE", "Copy at most this much each second",                                    \
            .unset = "256MiB, or unlimited with --within", .bytes = &given.copy.bytes_per_s,       \
            .least = KIB, .allows_unlimited = true                                                 \
    }

static const struct cli_option DRAIN_OPTIONS[] = {
    RATE_OPTION,
    {"--within", "SECONDS", "Retire the member within this time, with the best part moved",
     .ms = &given.copy.within_ms},
    {"--evict", NULL, "Let the others evict if they lack room; --within implies it",
     .flag = &given.copy.may_evict},
    {"--cancel", NULL, "Call the drain off, so that the member takes new prompts again",
     .flag = &given.cancels},
    {0},
};

static const struct cli_option COPY_OPTIONS[] = {
    {"--to", "ADDRESS", "The server or cluster to warm", .text = &given.to},
    SELECTOR_OPTION(given.selector),
    RATE_OPTION,
    {"--within", "SECONDS", "Stop copying after this time, with the best part copied",
     .ms = &given.copy.within_ms},
    {"--evict", NULL, "Let the destination evict if it lacks room", .flag = &given.copy.may_evict},
    {"--to-secret-file", "FILE", "The destination's secret", .unset = "the source's",
     .text = &given.to_secret_file, .is_path = true},
    {"--to-tls-ca-file", "FILE", "The authorities to trust for the destination",
     .unset = "the source's", .text = &given.to_tls_ca_file, .is_path = true},
    {"--to-tenant", "NAME", "Act for this tenant in the destination", .unset = "as --tenant",
     .text = &given.to_tenant},
    {0},
};

/* ---- Progress, on standard error ---- */

static const char *const PHASES[] = {[COPY_LISTING] = "listing",
                                     [COPY_COPYING] = "copying",
                                     [COPY_FLUSHING] = "flushing",
                                     [COPY_WAITING] = "waiting"};

static atomic_bool is_interrupted;

static struct {
    bool is_json;
    bool redraws; /* a terminal gets one line, and a log a line now and then */
    uint64_t due_ms;
    unsigned pass;
    enum copy_phase phase;
} display;

static json_t *with_progress(json_t *object, const struct copy_progress *progress)
{
    object = with_count(object, "total_objects", progress->listed.objects);
    object = with_count(object, "total_bytes", progress->listed.bytes);
    object = with_count(object, "left_objects", progress->listed.objects - progress->done.objects);
    object = with_count(object, "left_bytes", progress->listed.bytes - progress->done.bytes);
    object = with_count(object, "copied_objects", progress->copied.objects);
    object = with_count(object, "copied_bytes", progress->copied.bytes);
    object = with_count(object, "pins", progress->pins);
    return with_count(object, "elapsed_ms", progress->elapsed_ms);
}

static void print_json_line(json_t *object)
{
    char *line = json_to_text(object);
    fprintf(stderr, "%s\n", line ? line : "{}");
    free(line);
}

static void clear_line(void)
{
    if (display.redraws)
        fputs("\r\033[K", stderr);
}

static void print_progress(const struct copy_progress *progress)
{
    uint64_t listed_bytes = progress->listed.bytes;
    uint64_t bytes_per_s = progress->copied.bytes * 1000 / MAX(1, progress->elapsed_ms);
    clear_line();
    fprintf(stderr, "pass %u, %s: %s of %s", progress->pass, PHASES[progress->phase],
            size_format(progress->done.bytes).text, size_format(listed_bytes).text);
    if (progress->phase == COPY_COPYING && bytes_per_s > 0)
        fprintf(stderr, " (%" PRIu64 "%%), %s/s, about %" PRIu64 " s left",
                progress->done.bytes * 100 / MAX(1, listed_bytes), size_format(bytes_per_s).text,
                (listed_bytes - progress->done.bytes) / bytes_per_s);
    if (!display.redraws)
        fputc('\n', stderr);
}

static void report(const struct copy_progress *progress)
{
    bool is_new = progress->pass != display.pass || progress->phase != display.phase;
    if (progress->pass == 0 || (!is_new && progress->elapsed_ms < display.due_ms))
        return;
    display.due_ms =
        progress->elapsed_ms + (display.redraws ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS);
    display.pass = progress->pass;
    display.phase = progress->phase;
    if (display.is_json)
        print_json_line(with_progress(
            json_pack("{ss si}", "phase", PHASES[progress->phase], "pass", (int)progress->pass),
            progress));
    else
        print_progress(progress);
}

static void warn(const char *text)
{
    clear_line();
    if (display.is_json)
        print_json_line(with_text(json_object(), "warning", text));
    else
        fprintf(stderr, "cairnctl: %s\n", text);
}

static void interrupt(int number)
{
    (void)number;
    is_interrupted = true;
}

static const struct copy_settings *begin(const struct invocation *run)
{
    /* A second Ctrl-C ends the program at once. */
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* Each tenant has connections of its own to each member. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    display.is_json = run->json;
    display.redraws = !run->json && isatty(STDERR_FILENO);
    if (given.copy.bytes_per_s == 0)
        given.copy.bytes_per_s = given.copy.within_ms > 0 ? UINT64_MAX : DEFAULT_BYTES_PER_S;
    given.copy.is_interrupted = &is_interrupted;
    given.copy.report = report;
    given.copy.warn = warn;
    return &given.copy;
}

static enum cairn_status end(struct invocation *run, enum cairn_status status, const char *result,
                             const struct copy_progress *progress)
{
    clear_line();
    return status == CAIRN_OK
               ? output_record(run, with_progress(json_pack("{ss}", "result", result), progress))
               : status;
}

/* ---- The commands ---- */

static enum cairn_status run_drain(struct invocation *run)
{
    struct copy_endpoint cluster = {.address = run->server, .config = cli_config(run)};
    const char *member = run->operands[0];
    if (run->tenant)
        return MISUSE(run, "a drain moves every tenant's objects, so it takes no --tenant");
    if (given.cancels &&
        (given.copy.bytes_per_s > 0 || given.copy.within_ms > 0 || given.copy.may_evict))
        return MISUSE(run, "--cancel takes no --rate, --within or --evict");
    if (given.cancels) {
        enum cairn_status status = cairn_cancel_drain(&cluster, member, &run->error);
        return status == CAIRN_OK ? output_record(run, json_pack("{ss}", "result", "serving"))
                                  : status;
    }
    struct copy_progress progress;
    given.copy.may_evict |= given.copy.within_ms > 0;
    return end(run, cairn_drain(&cluster, member, begin(run), &progress, &run->error), "retired",
               &progress);
}

static enum cairn_status run_copy(struct invocation *run)
{
    struct error reason;
    if (!given.to)
        return MISUSE(run, "--to is missing: the address of the server or cluster to warm");
    if (any_address_check(given.to, &reason) != CAIRN_OK)
        return MISUSE(run, "--to: %s", reason.text);
    struct copy_endpoint from = {.address = run->server, .config = cli_config(run)};
    struct copy_endpoint to = {.address = given.to, .config = from.config};
    to.config.secret_file = given.to_secret_file;
    to.config.tls_ca_file = given.to_tls_ca_file;
    to.config.tenant = given.to_tenant ? given.to_tenant : run->tenant;
    json_auto_t *layouts = NULL;
    struct copy_progress progress;
    enum cairn_status status = catalog_select(run, given.selector, &layouts);
    if (status != CAIRN_OK)
        return status;
    return end(run, cairn_copy(&from, &to, layouts, begin(run), &progress, &run->error), "copied",
               &progress);
}

const struct command DRAIN_COMMAND = {
    .name = "drain",
    .usage = "MEMBER [--rate SIZE] [--within SECONDS] [--evict] [--cancel]",
    .operands_least = 1,
    .operands_most = 1,
    .summary = "Move a member's cache to the rest of its cluster, and retire it",
    .details = "MEMBER is an id or an address. The member takes no new prompts, and serves hits\n"
               "until it is retired. Pins go first, and then the prefixes of most worth. You can\n"
               "interrupt and repeat it. With secrets, it needs the role operator.",
    .example = "cairnctl --server etcd://10.0.0.1:2379/chat drain tcp://10.0.0.4:7411",
    .options = DRAIN_OPTIONS,
    .run = run_drain,
};

const struct command COPY_COMMAND = {
    .name = "copy",
    .usage = "--to ADDRESS [--layout LAYOUT] [--rate SIZE] [--within SECONDS] [--evict]",
    .summary = "Copy layouts to another server or cluster, to warm it",
    .details = "The prefixes of most worth go first. Objects keep their ages and tags, but not\n"
               "their pins. You can interrupt and repeat it.",
    .example = "cairnctl copy --layout qwen3-next-80b --to etcd://10.1.0.1:2379/chat",
    .options = COPY_OPTIONS,
    .run = run_copy,
};
