/* cairnctl record */
#include "base/clock.h"
#include "base/system.h"
#include "base/user_path.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/trace_writer.h"
#include "tools/common/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

#define POLL_MS 100

static struct {
    const char *selector;
    uint32_t duration_ms;
    uint64_t requests_max;
} settings;

static const struct cli_option OPTIONS[] = {
    {"--layout", "LAYOUT", "A name, a file, or the start of a fingerprint",
     .unset = "the server's only one", .text = &settings.selector},
    {"--seconds", "SECONDS", "Stop after this time", .ms = &settings.duration_ms},
    {"--count", "N", "Stop after N requests", .count = &settings.requests_max},
    {0},
};

static volatile sig_atomic_t is_interrupted;

struct recorder {
    struct invocation *run;
    struct layout *layout;
    uint64_t id;
    struct trace_writer writer;
    json_t *totals;    /* each server's count of lookups, by the run of its recording */
    uint64_t received; /* of those lookups */
    uint64_t gaps;     /* the times that a server's lookups may have gone uncounted */
    bool is_in_gap;
};

static void interrupt(int number)
{
    (void)number;
    is_interrupted = true;
}

static enum cairn_status fetch(struct recorder *recorder, bool is_last, json_t **pages)
{
    char *text = NULL;
    enum cairn_status status = cairn_server_trace(recorder->run->client, recorder->layout->json,
                                                  recorder->id, is_last, NULL, &text);
    return report_parse(recorder->run, status, text, pages);
}

/* `cause` is NULL if all servers have recorded throughout. */
static void note_gap(struct recorder *recorder, const char *cause)
{
    if (cause && !recorder->is_in_gap) {
        struct error warning;
        error_set(&warning, "%s", cause);
        fprintf(stderr, "cairnctl: the trace may have a gap: %s\n", warning.text);
        recorder->gaps++;
    }
    recorder->is_in_gap = cause != NULL;
}

static void count_pages(struct recorder *recorder, const json_t *pages)
{
    bool has_begun = json_object_size(recorder->totals) > 0;
    const char *gap = NULL;
    for (size_t i = 0; i < json_array_size(pages); i++) {
        const json_t *page = json_array_get(pages, i);
        const json_t *events = json_object_get(page, "events");
        if (!events) {
            gap = field_text(page, "error");
            continue;
        }
        char run[24];
        snprintf(run, sizeof run, "%" PRIu64, field_count(page, "run"));
        if (has_begun && !gap && !json_object_get(recorder->totals, run))
            gap = "a server has joined or restarted, or was not asked for too long";
        json_object_set(recorder->totals, run, json_object_get(page, "lookup_total"));
        for (size_t k = 0; k < json_array_size(events); k++)
            recorder->received += json_object_get(json_array_get(events, k), "tokens") != NULL;
    }
    note_gap(recorder, gap);
}

/* The recording outlasts a restart of the server. */
static enum cairn_status collect(struct recorder *recorder, bool is_last)
{
    json_auto_t *pages = NULL;
    enum cairn_status status = fetch(recorder, is_last, &pages);
    if (status == CAIRN_UNAVAILABLE || status == CAIRN_TIMEOUT) {
        note_gap(recorder, recorder->run->error.text);
        return CAIRN_OK;
    }
    if (status != CAIRN_OK)
        return status;
    count_pages(recorder, pages);
    return trace_writer_add(&recorder->writer, pages, &recorder->run->error);
}

/* Hours of recording must not be lost to a command that is run again. */
static enum cairn_status create_file(const char *given, FILE **file, struct error *error)
{
    char path[PATH_MAX];
    *file = stdout;
    if (path_is_standard(given))
        return CAIRN_OK;
    if (user_path_expand(given, path, error) != CAIRN_OK)
        return CAIRN_INVALID;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    *file = fd < 0 ? NULL : fdopen(fd, "w");
    return *file ? CAIRN_OK : FAIL(error, CAIRN_SYSTEM_ERROR, "create %.200s: %m", given);
}

static enum cairn_status summarize(struct recorder *recorder)
{
    const struct trace_writer *writer = &recorder->writer;
    uint64_t lookups = 0;
    const char *run;
    json_t *total;
    json_object_foreach (recorder->totals, run, total)
        lookups += (uint64_t)json_integer_value(total);
    uint64_t lost = lookups - MIN(lookups, recorder->received);
    double hit_rate = (double)writer->hit_tokens / (double)MAX(writer->prompt_tokens, 1);
    /* clang-format off */
    if (recorder->run->json && writer->file != stdout)
        return output_json(recorder->run, json_pack("{sI sI sf sI sI sI}",
                                                    "requests", (json_int_t)writer->requests,
                                                    "prompt_tokens", (json_int_t)writer->prompt_tokens,
                                                    "token_hit_rate", hit_rate,
                                                    "repeated_lookups", (json_int_t)writer->repeats,
                                                    "lost_lookups", (json_int_t)lost,
                                                    "gaps", (json_int_t)recorder->gaps));
    /* clang-format on */
    fprintf(stderr,
            "recorded %" PRIu64 " requests, with a token hit rate of %.1f%%\n"
            "repeated lookups left out: %" PRIu64 ", lost lookups: %" PRIu64 ", gaps: %" PRIu64
            "\n",
            writer->requests, 100 * hit_rate, writer->repeats, lost, recorder->gaps);
    return CAIRN_OK;
}

static enum cairn_status follow(struct recorder *recorder)
{
    struct trace_writer *writer = &recorder->writer;
    uint64_t end_ns =
        settings.duration_ms ? monotonic_ns() + settings.duration_ms * NS_PER_MS : NEVER_NS;
    /* A second Ctrl-C ends the program at once. */
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    fprintf(stderr, "recording the lookups of %s#%.8s; Ctrl-C stops\n", recorder->layout->name,
            recorder->layout->fingerprint_hex);
    enum cairn_status status = CAIRN_OK;
    while (status == CAIRN_OK && !is_interrupted && ms_until(end_ns) > 0 &&
           writer->requests < writer->requests_max) {
        sleep_ms((uint64_t)MIN(POLL_MS, ms_until(end_ns)));
        status = collect(recorder, false);
    }
    return status == CAIRN_OK ? collect(recorder, true) : status;
}

/* The file comes second, so that a refusal leaves none. */
static enum cairn_status record(struct recorder *recorder)
{
    struct invocation *run = recorder->run;
    struct trace_writer *writer = &recorder->writer;
    json_auto_t *pages = NULL;
    enum cairn_status status = fetch(recorder, false, &pages);
    if (status != CAIRN_OK)
        return status;
    count_pages(recorder, pages);
    *writer = (struct trace_writer){.unit_tokens = recorder->layout->unit_tokens,
                                    .requests_max =
                                        settings.requests_max ? settings.requests_max : UINT64_MAX};
    if ((status = trace_writer_start(writer, &run->error)) == CAIRN_OK &&
        (status = create_file(run->operands[0], &writer->file, &run->error)) == CAIRN_OK &&
        (status = follow(recorder)) == CAIRN_OK)
        return summarize(recorder);
    char *last = NULL;
    cairn_server_trace(run->client, recorder->layout->json, recorder->id, true, NULL, &last);
    cairn_free(last);
    return status;
}

static enum cairn_status run_record(struct invocation *run)
{
    struct recorder recorder = {.run = run, .id = random_u64(), .totals = json_object()};
    enum cairn_status status = catalog_choose_any(run, settings.selector, &recorder.layout);
    if (status == CAIRN_OK && recorder.layout->step_tokens == 0)
        status = FAIL(&run->error, CAIRN_BAD_LAYOUT, "%s has only blobs, so it has no lookups",
                      recorder.layout->name);
    if (status == CAIRN_OK && (status = cli_connect(run)) == CAIRN_OK)
        status = recorder.totals ? record(&recorder) : FAIL_NO_MEMORY(&run->error);
    if (recorder.writer.file && recorder.writer.file != stdout)
        fclose(recorder.writer.file);
    trace_writer_free(&recorder.writer);
    json_decref(recorder.totals);
    layout_free(recorder.layout);
    return status;
}

const struct command RECORD_COMMAND = {
    .name = "record",
    .usage = "FILE [--layout LAYOUT] [--seconds SECONDS] [--count N]",
    .operands_least = 1,
    .operands_most = 1,
    .summary = "Record a layout's lookups as a trace for cairn-bench",
    .details =
        "The trace has the prompts' lengths and anonymous ids, and no tokens or hashes. FILE\n"
        "must be new, or - for standard output. Ctrl-C ends it. It needs the role admin.",
    .example = "cairnctl record traffic.jsonl --layout qwen3-next-80b --seconds 3600",
    .options = OPTIONS,
    .run = run_record,
};
