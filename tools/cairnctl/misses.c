/* cairnctl misses */
#include "base/json.h"
#include "storage/diagnostics/snapshots.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/chain_root_check.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/coverage.h"

#include <inttypes.h>
#include <stdio.h>

static const char *selector, *request_id;
static uint64_t most_lookups;

static const struct cli_option OPTIONS[] = {
    SELECTOR_OPTION(selector),
    {"--request", "ID", "Only this request's lookups, by the id that the engine gave its user",
     .text = &request_id},
    {"--limit", "N", "The recent lookups to show", .initial = "20", .count = &most_lookups,
     .most = RECENT_LOOKUPS_MAX},
    STOPPED_OPTIONS,
    {0},
};

static const char *const CURES[MISS_CAUSES] = {
    [MISS_NEVER_STORED] = "None for new prompts; else see whether the engines' puts fail",
    [MISS_EVICTED] = "More --ram, --disk or quota; cairn-bench sweep says how much",
    [MISS_DELETED] = "None: a client or an operator deleted them",
    [MISS_MISSING_SHARD] = "Find the rank whose puts are late or fail",
    [MISS_NO_SNAPSHOT] = "Save snapshots more often (vLLM: lower snapshot_tokens)",
    [MISS_OTHER_LAYOUT] = "Give all engines the same settings",
    [MISS_OTHER_CHAIN_ROOT] = "One hash function and PYTHONHASHSEED for all engines",
};

static const char *const TOTALS[] = {"lookups", "lookup_tokens", "hit_tokens"};

static json_t *sum_layouts(const json_t *layouts)
{
    json_t *report = json_object();
    json_t *losses = json_object();
    for (size_t k = 0; k < COUNT_OF(TOTALS) + MISS_CAUSES; k++) {
        bool is_loss = k >= COUNT_OF(TOTALS);
        const char *name = is_loss ? miss_cause_name(k - COUNT_OF(TOTALS)) : TOTALS[k];
        uint64_t sum = 0;
        for (size_t i = 0; i < json_array_size(layouts); i++) {
            const json_t *entry = json_array_get(layouts, i);
            sum += field_count(is_loss ? json_object_get(entry, "lost_tokens") : entry, name);
        }
        json_t **into = is_loss ? &losses : &report;
        *into = with_count(*into, name, sum);
    }
    return with_field(report, "lost_tokens", losses);
}

static json_t *select_lookups(const json_t *layouts, const json_t *lookups)
{
    json_t *recent = json_array();
    for (size_t i = 0; i < json_array_size(lookups) && json_array_size(recent) < most_lookups;
         i++) {
        if (catalog_find(layouts, field_text(json_array_get(lookups, i), "fingerprint")))
            recent = with_item(recent, json_incref(json_array_get(lookups, i)));
    }
    return recent;
}

static json_t *make_report(const json_t *layouts, const json_t *lookups)
{
    json_t *report =
        with_field(sum_layouts(layouts), "warnings", chain_root_check(layouts, lookups));
    return with_field(report, "recent", select_lookups(layouts, lookups));
}

/* A client or a server of release 0.1 may know no name. */
static const char *name_of_client(const json_t *lookup)
{
    const char *name = field_text(lookup, "client_name");
    return *name ? name : field_text(lookup, "client");
}

static void print_recent(const json_t *recent)
{
    int width = (int)strlen("CLIENT");
    bool has_requests = false;
    for (size_t i = 0; i < json_array_size(recent); i++) {
        width = MAX(width, (int)strlen(name_of_client(json_array_get(recent, i))));
        has_requests |= *field_text(json_array_get(recent, i), "request_id") != '\0';
    }
    printf("TIME (UTC)  %-*s    TOKENS       HIT  CAUSE             LAYOUT%s\n", width, "CLIENT",
           has_requests ? ", REQUEST" : "");
    for (size_t i = json_array_size(recent); i-- > 0;) {
        const json_t *lookup = json_array_get(recent, i);
        const char *time = strchr(field_text(lookup, "time"), 'T');
        const char *cause = field_text(lookup, "cause");
        output_text("%-10.8s  %-*s  %8" PRIu64 "  %8" PRIu64 "  %-16s  %s#%.8s",
                    time ? time + 1 : "", width, name_of_client(lookup),
                    field_count(lookup, "limit_tokens"), field_count(lookup, "hit_tokens"),
                    *cause ? cause : "-", field_text(lookup, "layout"),
                    field_text(lookup, "fingerprint"));
        if (*field_text(lookup, "request_id"))
            output_text(", %s", field_text(lookup, "request_id"));
        putchar('\n');
    }
}

static void print_totals(const json_t *report)
{
    double all = (double)MAX(1, field_count(report, "lookup_tokens"));
    printf("\nSince the server's start: %" PRIu64 " lookups of %" PRIu64 " tokens, %.1f%% hit\n",
           field_count(report, "lookups"), field_count(report, "lookup_tokens"),
           100 * (double)field_count(report, "hit_tokens") / all);
    puts("CAUSE             LOST TOKENS   SHARE  CURE");
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++) {
        uint64_t lost = field_count(json_object_get(report, "lost_tokens"), miss_cause_name(cause));
        if (lost > 0)
            printf("%-16s  %11" PRIu64 "  %5.1f%%  %s\n", miss_cause_name(cause), lost,
                   100 * (double)lost / all, CURES[cause]);
    }
}

/* The newest lookup that lost tokens to each cause first. */
static void print_examples(const json_t *recent)
{
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++) {
        for (size_t i = 0; i < json_array_size(recent); i++) {
            const json_t *lookup = json_array_get(recent, i);
            if (strcmp(field_text(lookup, "cause"), miss_cause_name(cause)) != 0)
                continue;
            printf("\nThe latest %s:\n", miss_cause_name(cause));
            output_paragraph(field_text(lookup, "reason"));
            break;
        }
    }
}

static void print_report(const json_t *report)
{
    if (field_count(report, "lookups") == 0) {
        puts(
            stopped_options.directory
                ? "A stopped store has no lookups, since they are kept in RAM; explain works on it."
                : "No lookups since the server's start. Calls of exists are not lookups.");
    } else {
        print_recent(json_object_get(report, "recent"));
        print_totals(report);
        print_examples(json_object_get(report, "recent"));
    }
    const json_t *warnings = json_object_get(report, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        puts("\nWarning:");
        output_paragraph(json_string_value(json_array_get(warnings, i)));
        puts(CHAIN_ROOT_CURE);
    }
}

static void print_lookup(const json_t *lookup)
{
    output_text("%s at %s, from %s (%s)", field_text(lookup, "request_id"),
                field_text(lookup, "time"), field_text(lookup, "client"),
                field_text(lookup, "client_name"));
    putchar('\n');
    diagnosis_print_hit(lookup);
    putchar('\n');
    output_paragraph(field_text(lookup, "reason"));
    diagnosis_print_losses(lookup);
}

static enum cairn_status find_request(struct invocation *run, json_t **found)
{
    if (stopped_options.directory)
        return MISUSE(run, "--request needs a server, since lookups are kept in RAM");
    json_auto_t *layouts = NULL, *lookups = NULL;
    enum cairn_status status = catalog_select(run, selector, &layouts);
    if (status != CAIRN_OK)
        return status;
    char *text = NULL;
    status = cairn_find_request(run->client, request_id, REPORT_OPTIONS(run, .flags = 0), &text);
    if (cli_check(run, status) == CAIRN_UNSUPPORTED)
        return FAIL(&run->error, status, "the server is too old to keep request ids");
    if ((status = report_parse(run, status, text, &lookups)) != CAIRN_OK)
        return status;
    if (!(*found = select_lookups(layouts, lookups)))
        return FAIL_NO_MEMORY(&run->error);
    if (json_array_size(*found) == 0)
        return FAIL(&run->error, CAIRN_MISS,
                    "no lookup of this request is known. It may be too old or another tenant's, "
                    "or its engine made no lookup, as for a prompt shorter than a block");
    return CAIRN_OK;
}

static enum cairn_status show_request(struct invocation *run)
{
    json_auto_t *found = NULL;
    enum cairn_status status = find_request(run, &found);
    if (status != CAIRN_OK || run->json)
        return status == CAIRN_OK ? output_json(run, json_pack("{sO}", "recent", found)) : status;
    for (size_t i = json_array_size(found); i-- > 0;) {
        print_lookup(json_array_get(found, i));
        fputs(i > 0 ? "\n" : "", stdout);
    }
    return CAIRN_OK;
}

static enum cairn_status show_misses(struct invocation *run)
{
    if (request_id)
        return show_request(run);
    json_auto_t *layouts = NULL, *lookups = NULL;
    enum cairn_status status = catalog_select(run, selector, &layouts);
    if (status == CAIRN_OK)
        status = store_reader_report(run, REPORT_LOOKUPS, &lookups);
    json_t *report = status == CAIRN_OK ? make_report(layouts, lookups) : NULL;
    if (status != CAIRN_OK || run->json || !report)
        return status == CAIRN_OK ? output_json(run, report) : status;
    print_report(report);
    json_decref(report);
    return CAIRN_OK;
}

const struct command MISSES_COMMAND = {
    .name = "misses",
    .usage = "[--layout LAYOUT] [--request ID] [--limit N]",
    .summary = "Show recent lookups, and the tokens that each cause has lost",
    .example = "cairnctl misses --layout qwen3-next-80b",
    .options = OPTIONS,
    .run = show_misses,
};
