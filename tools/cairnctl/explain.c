/* cairnctl explain */
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/coverage.h"
#include "tools/cairnctl/prompt.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MISSING_SHOWN_MAX 8

static const char *selector, *chain_path, *token_list, *salt, *hash_name;
static uint64_t limit_tokens = INT64_MAX;

static const struct cli_option OPTIONS[] = {
    {"--layout", "LAYOUT", "A name, a file, or the start of a fingerprint", .text = &selector},
    {"--chain", "FILE", "The prompt's hashes in hex, one a line", .text = &chain_path},
    {"--tokens", "FILE", "Or its token ids, in a file or as 1,2,3", .text = &token_list},
    {"--salt", "TEXT", "With --tokens: the chain's salt", .text = &salt},
    {"--hash", "NAME", "With --tokens: sha256, which is the default, or xxh3", .text = &hash_name},
    {"--limit", "TOKENS", "The most that the hit may have (default: the chain's end)",
     .alias = "--limit-tokens", .count = &limit_tokens, .allows_zero = true, .most = INT64_MAX},
    STOPPED_OPTIONS,
    {0},
};

static enum cairn_status check_options(struct invocation *run)
{
    if (!chain_path == !token_list)
        return MISUSE(run, "give either --chain or --tokens");
    if (chain_path && (salt || hash_name))
        return MISUSE(run, "--salt and --hash go with --tokens");
    if (hash_name && strcmp(hash_name, "sha256") != 0 && strcmp(hash_name, "xxh3") != 0)
        return MISUSE(run, "--hash: \"%s\" is neither sha256 nor xxh3", hash_name);
    return CAIRN_OK;
}

static enum cairn_status explain_prompt(struct invocation *run, struct layout *layout,
                                        json_t **report)
{
    struct writer items = {0};
    struct cairn_chain given, *made = NULL;
    enum cairn_status status = chain_path
                                   ? prompt_read_chain(chain_path, &items, &given, &run->error)
                                   : prompt_read_tokens(token_list, &items, &run->error);
    bool is_xxh3 = hash_name && strcmp(hash_name, "xxh3") == 0;
    if (status == CAIRN_OK && token_list)
        status = chain_from_tokens(
            layout->unit_tokens, (const uint32_t *)items.data, items.bytes / sizeof(uint32_t),
            (struct slice){(const uint8_t *)salt, salt ? strlen(salt) : 0},
            is_xxh3 ? CAIRN_HASH_XXH3_128 : CAIRN_HASH_SHA256, &made, &run->error);
    if (status == CAIRN_OK)
        status =
            store_reader_explain(run, layout, made ? made : &given, (int64_t)limit_tokens, report);
    free(made);
    writer_free(&items);
    return status;
}

static void print_missing(const json_t *report)
{
    const json_t *missing = json_object_get(report, "missing");
    size_t count = json_array_size(missing);
    if (count > 0)
        printf("Attention reaches token %" PRIu64 ". To resume there, the store lacks:\n",
               field_count(report, "attention_tokens"));
    for (size_t i = 0; i < MIN(count, MISSING_SHOWN_MAX); i++) {
        const json_t *object = json_array_get(missing, i);
        printf("  group %" PRIu64 ", shard %" PRIu64 ", at token %" PRIu64 "\n",
               field_count(object, "group"), field_count(object, "shard"),
               field_count(object, "end_token"));
    }
    if (count > MISSING_SHOWN_MAX)
        printf("  and %zu more, which --json lists\n", count - MISSING_SHOWN_MAX);
}

static void print_losses(const json_t *report)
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

static void print_report(const json_t *report)
{
    output_text("%s#%.8s: a hit of %" PRIu64 " of %" PRIu64 " tokens", field_text(report, "layout"),
                field_text(report, "fingerprint"), field_count(report, "hit_tokens"),
                field_count(report, "limit_tokens"));
    if (field_count(report, "hit_tokens") > 0)
        output_text(", up to the boundary %.16s", field_text(report, "hit_hash"));
    puts("\n");
    coverage_draw(report);
    output_paragraph(field_text(report, "reason"));
    if (!json_is_true(json_object_get(report, "layout_is_known")))
        puts("No engine has opened this layout here.");
    print_missing(report);
    print_losses(report);
}

static enum cairn_status explain(struct invocation *run)
{
    struct layout *layout = NULL;
    json_auto_t *report = NULL;
    enum cairn_status status = check_options(run);
    if (status == CAIRN_OK)
        status = catalog_choose_any(run, selector, &layout);
    if (status == CAIRN_OK)
        status = explain_prompt(run, layout, &report);
    layout_free(layout);
    if (status != CAIRN_OK || run->json)
        return status == CAIRN_OK ? output_json(run, json_incref(report)) : status;
    print_report(report);
    return CAIRN_OK;
}

const struct command EXPLAIN_COMMAND = {
    .name = "explain",
    .usage = "--layout LAYOUT (--chain FILE | --tokens FILE) [--limit TOKENS]",
    .summary = "Draw what is stored of a prompt, and say why its hit ends where it does",
    .details = "A miss is no failure. vLLM hashes tokens in its own way, so give its --chain.",
    .example = "cairnctl explain --layout qwen3-next-80b --chain hashes.txt",
    .options = OPTIONS,
    .run = explain,
};
