/* Prints the parts of a diagnosis. */
#include "tools/cairnctl/coverage.h"

#include "tools/common/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COLUMNS_MAX 64
#define MARGIN "                          "

/* From best to worst. */
static const char SIGNS[] = "#+ed.";

struct scale {
    uint64_t column_tokens;
    size_t columns;
};

static struct scale choose_scale(const json_t *explanation)
{
    const json_t *groups = json_object_get(explanation, "groups");
    uint64_t limit = field_count(explanation, "limit_tokens");
    uint64_t step = UINT32_MAX;
    for (size_t i = 0; i < json_array_size(groups); i++)
        step = MIN(step, MAX(1, field_count(json_array_get(groups, i), "step_tokens")));
    uint64_t steps = limit / step;
    uint64_t in_column = MAX(1, round_up(steps, COLUMNS_MAX) / COLUMNS_MAX);
    return (struct scale){.column_tokens = in_column * step,
                          .columns = round_up(steps, in_column) / in_column};
}

static size_t rank_of(char sign)
{
    return MIN(strcspn(SIGNS, (char[]){sign, '\0'}), sizeof SIGNS - 2);
}

/* A column has the best of its snapshots, since one is enough, and the worst of its blocks. */
static void draw_group(const json_t *group, struct scale scale)
{
    const char *signs = field_text(group, "coverage");
    uint64_t step = MAX(1, field_count(group, "step_tokens"));
    uint64_t block = MAX(1, field_count(group, "block_tokens"));
    bool has_blocks = strcmp(field_text(group, "kind"), "recurrent") != 0;
    char row[COLUMNS_MAX + 1] = {0};
    memset(row, ' ', scale.columns);
    char covering = '.';
    for (uint64_t end = strlen(signs) * step; end > 0; end -= step) {
        char sign = signs[end / step - 1];
        /* A block or a tail also stands for the places before it, back to the last block. */
        if (!has_blocks || end % block == 0 || rank_of(sign) < rank_of(covering))
            covering = sign;
        uint64_t last = (end - 1) / scale.column_tokens;
        for (uint64_t at = has_blocks ? (end - step) / scale.column_tokens : last;
             at <= last && at < scale.columns; at++) {
            if (row[at] == ' ' || (rank_of(covering) > rank_of(row[at])) == has_blocks)
                row[at] = SIGNS[rank_of(covering)];
        }
    }
    char kind[10];
    snprintf(kind, sizeof kind, "%s", field_text(group, "kind"));
    kind[strspn(kind, "abcdefghijklmnopqrstuvwxyz")] = '\0';
    printf("%5" PRIu64 "  %-9s  %6" PRIu64 "  %s\n", field_count(group, "group"), kind,
           field_count(group, "shards"), row);
}

void coverage_draw(const json_t *explanation)
{
    const json_t *groups = json_object_get(explanation, "groups");
    struct scale scale = choose_scale(explanation);
    if (scale.columns == 0)
        return;
    printf("GROUP  KIND       SHARDS  COVERAGE (%" PRIu64 " tokens a column)\n",
           scale.column_tokens);
    for (size_t i = 0; i < json_array_size(groups); i++)
        draw_group(json_array_get(groups, i), scale);
    uint64_t hit = field_count(explanation, "hit_tokens");
    if (hit > 0)
        printf(MARGIN "%*s hit\n", (int)MIN(COLUMNS_MAX, (hit - 1) / scale.column_tokens + 1), "^");
    puts(MARGIN "# stored   + some shards   e evicted   d deleted   . never stored\n");
}

void diagnosis_print_hit(const json_t *report)
{
    output_text("%s#%.8s: a hit of %" PRIu64 " of %" PRIu64 " tokens", field_text(report, "layout"),
                field_text(report, "fingerprint"), field_count(report, "hit_tokens"),
                field_count(report, "limit_tokens"));
}

void diagnosis_print_losses(const json_t *report)
{
    const char *separator = "Lost tokens: ";
    const char *cause;
    json_t *tokens;
    json_object_foreach (json_object_get(report, "lost_tokens"), cause, tokens) {
        if (json_integer_value(tokens) == 0)
            continue;
        output_text("%s%" JSON_INTEGER_FORMAT " %s", separator, json_integer_value(tokens), cause);
        separator = ", ";
    }
    if (*separator == ',')
        putchar('\n');
}
