/* cairnctl top */
#include "base/clock.h"
#include "base/text.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/store_reader.h"
#include "tools/cairnctl/top_sample.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[J"
#define ROWS_ABOVE_CLIENTS 21 /* with the last line, which says how many more there are */
#define CLIENT_ROWS 20        /* where the output has no height */

static uint32_t interval_ms;
static uint64_t sample_count; /* 0: no end */

static const struct cli_option OPTIONS[] = {
    {"--interval", "SECONDS", "The time between samples", .initial = "1", .ms = &interval_ms},
    {"--count", "N", "Stop after this many samples", .count = &sample_count, .most = UINT32_MAX},
    {0},
};

struct cell {
    char text[80];
};

enum unit { UNIT_COUNT, UNIT_PERCENT, UNIT_BYTES, UNIT_BYTES_PER_S, UNIT_MS };

/* "-" for what is unknown, or hidden from this secret. */
static struct cell cell(const json_t *object, const char *name, enum unit unit)
{
    const json_t *field = json_object_get(object, name);
    double value = json_number_value(field);
    struct cell cell = {.text = "-"};
    if (!json_is_number(field))
        return cell;
    if (unit == UNIT_COUNT)
        snprintf(cell.text, sizeof cell.text, "%.*f", value > 0 && value < 10 ? 1 : 0, value);
    else if (unit == UNIT_PERCENT)
        snprintf(cell.text, sizeof cell.text, "%.1f%%", 100 * value);
    else if (unit == UNIT_MS)
        snprintf(cell.text, sizeof cell.text, "%.3f ms", value);
    else
        snprintf(cell.text, sizeof cell.text, "%s%s", size_format((uint64_t)MAX(value, 0)).text,
                 unit == UNIT_BYTES ? "" : "/s");
    return cell;
}

static struct cell printable(const json_t *object, const char *name)
{
    struct cell cell;
    snprintf(cell.text, sizeof cell.text, "%s", field_text(object, name));
    text_make_printable(cell.text);
    return cell;
}

static void print_traffic(const json_t *sample)
{
    const json_t *hits = json_object_get(sample, "hit_rate");
    const json_t *rates = json_object_get(sample, "per_s");
    printf("Hit rate  %s of tokens (%s since the start), %s of objects\n",
           cell(hits, "tokens", UNIT_PERCENT).text,
           cell(hits, "tokens_since_start", UNIT_PERCENT).text,
           cell(hits, "objects", UNIT_PERCENT).text);
    printf("Gets      %s, %s objects/s\n", cell(rates, "get_bytes", UNIT_BYTES_PER_S).text,
           cell(rates, "gets", UNIT_COUNT).text);
    printf("Puts      %s, %s objects/s\n", cell(rates, "put_bytes", UNIT_BYTES_PER_S).text,
           cell(rates, "puts", UNIT_COUNT).text);
}

static void print_tiers(const json_t *sample)
{
    const json_t *tenant = json_object_get(sample, "tenant");
    const json_t *rates = json_object_get(sample, "per_s");
    const json_t *ram = json_object_get(json_object_get(sample, "tiers"), "ram");
    const json_t *disk = json_object_get(json_object_get(sample, "tiers"), "disk");
    bool has_quota = json_is_integer(json_object_get(tenant, "quota_bytes"));
    if (ram)
        printf("RAM       %s of %s, %s evictions/s\n", cell(ram, "bytes", UNIT_BYTES).text,
               cell(ram, "limit_bytes", UNIT_BYTES).text,
               cell(rates, "ram_evictions", UNIT_COUNT).text);
    else
        printf("Stored    %s in %" PRIu64 " objects; the quota is %s\n",
               cell(tenant, "bytes", UNIT_BYTES).text, field_count(tenant, "objects"),
               has_quota ? cell(tenant, "quota_bytes", UNIT_BYTES).text : "unlimited");
    printf("Disk      %s", printable(sample, "disk").text);
    if (field_count(disk, "limit_bytes") > 0)
        printf(", %s of %s, %s evictions/s\n          reads %s, writes %s, %" PRIu64
               " objects unwritten",
               cell(disk, "bytes", UNIT_BYTES).text, cell(disk, "limit_bytes", UNIT_BYTES).text,
               cell(rates, "disk_evictions", UNIT_COUNT).text,
               cell(rates, "disk_read_bytes", UNIT_BYTES_PER_S).text,
               cell(rates, "disk_written_bytes", UNIT_BYTES_PER_S).text,
               field_count(disk, "unwritten_objects"));
    putchar('\n');
}

#define REQUEST_ROW "%-8s  %10s  %12s  %12s  %12s  %12s\n"

static void print_requests(json_t *requests)
{
    printf("\n" REQUEST_ROW, "REQUEST", "PER SECOND", "MEAN", "P50", "P90", "P99");
    const char *op;
    json_t *row;
    json_object_foreach (requests, op, row)
        printf(REQUEST_ROW, text_is_printable(op) ? op : "?", cell(row, "per_s", UNIT_COUNT).text,
               cell(row, "mean_ms", UNIT_MS).text, cell(row, "p50_ms", UNIT_MS).text,
               cell(row, "p90_ms", UNIT_MS).text, cell(row, "p99_ms", UNIT_MS).text);
}

#define CLIENT_ROW "%-*s  %5s  %10s  %12s  %12s  %-*s"

/* Ends a row that has taken so many columns. A name that wrapped would make the screen scroll. */
static void print_name(const char *name, int taken, int columns)
{
    int room = columns - taken - 2;
    printf("%s%.*s\n", room > 0 && *name ? "  " : "", MAX(room, 0), name);
}

static void print_clients(const json_t *sample, size_t rows_max, int columns)
{
    const json_t *clients = json_object_get(sample, "clients");
    size_t rows = MIN(rows_max, json_array_size(clients));
    int width = (int)strlen("process 4194304"), tenant_width = (int)strlen("TENANT");
    for (size_t i = 0; i < rows; i++) {
        const json_t *client = json_array_get(clients, i);
        width = MAX(width, (int)strlen(printable(client, "peer").text));
        tenant_width = MAX(tenant_width, (int)strlen(printable(client, "tenant").text));
    }
    putchar('\n');
    int taken = printf(CLIENT_ROW, width, "CLIENT", "CONNS", "REQUESTS/S", "GETS", "PUTS",
                       tenant_width, "TENANT");
    print_name("NAME", taken, columns);
    for (size_t i = 0; i < rows; i++) {
        const json_t *client = json_array_get(clients, i);
        char connections[24];
        snprintf(connections, sizeof connections, "%" PRIu64, field_count(client, "connections"));
        taken = printf(CLIENT_ROW, width, printable(client, "peer").text, connections,
                       cell(client, "requests_per_s", UNIT_COUNT).text,
                       cell(client, "get_bytes_per_s", UNIT_BYTES_PER_S).text,
                       cell(client, "put_bytes_per_s", UNIT_BYTES_PER_S).text, tenant_width,
                       printable(client, "tenant").text);
        print_name(printable(client, "name").text, taken, columns);
    }
    if (field_count(sample, "client_count") > rows)
        printf("and %" PRIu64 " more\n", field_count(sample, "client_count") - rows);
}

static bool can_redraw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

/* Each screen clears what standard error has said. Returns the number of rows. */
static size_t print_missing_members(const json_t *sample)
{
    const json_t *members = json_object_get(sample, "missing_members");
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        output_text("Left out  %s %s", field_text(member, "id"), field_text(member, "address"));
        putchar('\n');
    }
    return json_array_size(members);
}

static void print_screen(json_t *sample, bool is_first)
{
    struct winsize window = {0};
    size_t client_rows = CLIENT_ROWS;
    if (can_redraw() && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0)
        client_rows = (size_t)MAX(1, window.ws_row - ROWS_ABOVE_CLIENTS);
    fputs(can_redraw() ? CLEAR_SCREEN : is_first ? "" : "\n", stdout);
    uint64_t up_s = field_count(sample, "uptime_s");
    bool is_whole = strcmp(field_text(sample, "scope"), "server") == 0;
    printf("%s  up %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 "  %s%s\n\n", field_text(sample, "time"),
           up_s / 3600, up_s / 60 % 60, up_s % 60, is_whole ? "all tenants" : "tenant ",
           is_whole ? "" : printable(json_object_get(sample, "tenant"), "name").text);
    size_t missing_rows = print_missing_members(sample);
    client_rows -= MIN(client_rows - 1, missing_rows);
    print_traffic(sample);
    print_tiers(sample);
    print_requests(json_object_get(sample, "requests"));
    print_clients(sample, client_rows, window.ws_col > 0 ? window.ws_col : INT_MAX);
}

static enum cairn_status show(struct invocation *run, json_t *sample, bool is_first)
{
    if (!(sample = with_caveats(sample, &run->caveats)))
        return FAIL_NO_MEMORY(&run->error);
    if (run->json) {
        json_dumpf(sample, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
        putchar('\n');
    } else {
        print_screen(sample, is_first);
    }
    json_decref(sample);
    return fflush(stdout) == 0
               ? CAIRN_OK
               : FAIL(&run->error, CAIRN_SYSTEM_ERROR, "write to standard output: %m");
}

/* The server's activity, with what its status adds, for json_decref(). */
static enum cairn_status fetch_report(struct invocation *run, json_t **report)
{
    json_auto_t *status_report = NULL, *activity = NULL;
    caveats_forget_missing(&run->caveats);
    enum cairn_status status = store_reader_report(run, REPORT_STATUS, &status_report);
    if (status == CAIRN_OK)
        status = report_fetch(run, cairn_server_activity, &activity);
    if (status == CAIRN_OK && json_object_update(status_report, activity) != 0)
        status = FAIL(&run->error, CAIRN_PROTOCOL_ERROR, "the server's activity is not an object");
    *report = status == CAIRN_OK ? json_incref(status_report) : NULL;
    return status;
}

/* The view outlasts a restart of the server, and says so once for each outage. */
static enum cairn_status watch(struct invocation *run, json_t **before)
{
    enum cairn_status status = CAIRN_OK;
    for (uint64_t taken = 0; sample_count == 0 || taken < sample_count; taken++) {
        sleep_ms(interval_ms);
        json_t *after;
        bool was_answering = status == CAIRN_OK;
        status = fetch_report(run, &after);
        if (status == CAIRN_UNAVAILABLE || status == CAIRN_TIMEOUT) {
            if (was_answering && taken + 1 != sample_count)
                fprintf(stderr, "cairnctl: %s; still trying\n", run->error.text);
            continue;
        }
        if (status != CAIRN_OK)
            return status;
        status = show(run, top_sample_between(*before, after), taken == 0);
        json_decref(*before);
        *before = after;
        if (status != CAIRN_OK)
            return status;
    }
    return status;
}

static enum cairn_status top(struct invocation *run)
{
    json_t *report;
    enum cairn_status status = fetch_report(run, &report);
    if (status == CAIRN_OK)
        status = watch(run, &report);
    json_decref(report);
    return status;
}

const struct command TOP_COMMAND = {
    .name = "top",
    .usage = "[--interval SECONDS] [--count N]",
    .summary = "Watch the hit rate, throughput, latency, tiers and clients",
    .details =
        "It redraws a terminal until Ctrl-C. Elsewhere the samples follow each other, and\n"
        "with --json each is one line. An admin sees the whole server; others, their tenant.",
    .example = "cairnctl top --json --interval 10 --count 6",
    .options = OPTIONS,
    .run = top,
};
