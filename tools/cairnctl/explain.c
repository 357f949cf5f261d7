/* cairnctl explain */
#include "keys/prompt_chain.h"
#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"
#include "tools/cairnctl/coverage.h"
#include "tools/cairnctl/prompt.h"
#include "tools/cairnctl/tokenizer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MISSING_SHOWN_MAX 8

static const char *selector, *chain_path, *token_list, *text_path, *messages_path;
static const char *tokenizer, *chat_template, *salt, *extra_key, *adapter, *hash_name;
static uint64_t limit_tokens = UINT64_MAX;

static const struct cli_option OPTIONS[] = {
    {"--layout", "LAYOUT", "A name, a file, or the start of a fingerprint", .text = &selector},
    {"--messages", "FILE", "The prompt as JSON: an OpenAI request's body, or its messages",
     .text = &messages_path},
    {"--text", "FILE", "Or its text, to the byte", .text = &text_path},
    {"--tokens", "FILE", "Or its token ids, in a file or as 1,2,3", .text = &token_list},
    {"--chain", "FILE", "Or its hashes in hex, one a line", .text = &chain_path},
    {"--tokenizer", "MODEL", "For --messages and --text: a folder, or a name on Hugging Face",
     .text = &tokenizer},
    {"--chat-template", "FILE", "For --messages: the engine's, if that is not the tokenizer's",
     .text = &chat_template, .is_path = true},
    {"--salt", "TEXT", "The request's salt (default: the body's cache_salt)", .text = &salt},
    {"--extra-key", "TEXT", "SGLang's extra key (default: the body's)", .text = &extra_key},
    {"--lora", "ADAPTER", "NAME=PATH for SGLang, or NAME=PATH#DIGEST from vLLM's log",
     .text = &adapter},
    {"--hash", "NAME", "Hash as cairnkv does, with sha256 or xxh3, if the layout does not say how",
     .text = &hash_name},
    {"--limit", "TOKENS", "The most that the hit may have (default: what the engine would take)",
     .alias = "--limit-tokens", .count = &limit_tokens, .allows_zero = true, .most = INT64_MAX},
    STOPPED_OPTIONS,
    {0},
};

static enum cairn_status check_options(struct invocation *run)
{
    if (!!chain_path + !!token_list + !!text_path + !!messages_path != 1)
        return MISUSE(run, "give one of --messages, --text, --tokens and --chain");
    if (chain_path && (salt || hash_name || extra_key || adapter))
        return MISUSE(run, "--salt, --extra-key, --lora and --hash do not go with --chain");
    if (!tokenizer != !(text_path || messages_path))
        return MISUSE(run, "--messages and --text need --tokenizer, and it needs one of them");
    if (chat_template && !messages_path)
        return MISUSE(run, "--chat-template goes with --messages");
    if (hash_name && strcmp(hash_name, "sha256") != 0 && strcmp(hash_name, "xxh3") != 0)
        return MISUSE(run, "--hash: \"%s\" is neither sha256 nor xxh3", hash_name);
    return CAIRN_OK;
}

static enum cairn_hash given_hash(void)
{
    return hash_name && strcmp(hash_name, "xxh3") == 0 ? CAIRN_HASH_XXH3_128 : CAIRN_HASH_SHA256;
}

static enum cairn_status explain_chain(struct invocation *run, struct layout *layout,
                                       const struct cairn_chain *chain, int64_t usual_limit,
                                       json_t **report)
{
    int64_t limit = limit_tokens == UINT64_MAX ? usual_limit : (int64_t)limit_tokens;
    return store_reader_explain(run, layout, chain, limit, report);
}

/* A layout that does not say how it hashes may well have cairnkv's chains. If the store knows the
 * prompt's first hash, that proves it. */
static enum cairn_status explain_as_cairnkv(struct invocation *run, struct layout *layout,
                                            const struct cairn_prompt *prompt, json_t **report)
{
    struct cairn_chain *chain;
    enum cairn_status status = chain_from_tokens(
        layout->unit_tokens, prompt->tokens, prompt->token_count,
        (struct slice){prompt->salt, prompt->salt_bytes}, given_hash(), &chain, &run->error);
    if (status == CAIRN_OK)
        status = explain_chain(run, layout, chain, INT64_MAX, report);
    free(chain);
    const char *cause = field_text(*report, "cause");
    if (status == CAIRN_OK && !hash_name &&
        json_is_true(json_object_get(*report, "start_is_unknown")) &&
        (strcmp(cause, "never_stored") == 0 || strcmp(cause, "other_chain_root") == 0))
        return FAIL(&run->error, CAIRN_UNSUPPORTED,
                    "cannot tell: %.100s#%.8s does not say how its engine hashes tokens, and "
                    "cairnkv's hashes find nothing. If the engine uses those, add --hash sha256. "
                    "Otherwise give the engine's own hashes with --chain",
                    layout->name, layout->fingerprint_hex);
    return status;
}

static enum cairn_status explain_tokens(struct invocation *run, struct layout *layout,
                                        const struct cairn_prompt *prompt, json_t **report)
{
    struct scheme_name scheme = layout_chain_scheme(layout);
    if (!*scheme.text && layout->step_tokens > 0 && !prompt->extra_key && !prompt->adapter)
        return explain_as_cairnkv(run, layout, prompt, report);
    struct cairn_chain *chain;
    int64_t limit = 0;
    enum cairn_status status = prompt_chain(layout, prompt, &chain, &limit, &run->error);
    if (status == CAIRN_OK && hash_name &&
        (strcmp(scheme.text, "cairnkv") != 0 ||
         chain->hash_bytes != chain_hash_bytes(given_hash())))
        status = MISUSE(run, "leave out --hash: this layout says that its engine hashes otherwise");
    if (status == CAIRN_OK)
        status = explain_chain(run, layout, chain, limit, report);
    free(chain);
    return status;
}

static struct cairn_prompt prompt_of(const struct writer *tokens, const json_t *request)
{
    const json_t *own_salt = json_object_get(request, "cache_salt");
    return (struct cairn_prompt){
        .tokens = (const uint32_t *)tokens->data,
        .token_count = tokens->bytes / sizeof(uint32_t),
        .salt = salt ? salt : json_string_value(own_salt),
        .salt_bytes = salt ? strlen(salt) : json_string_length(own_salt),
        .extra_key =
            extra_key ? extra_key : json_string_value(json_object_get(request, "extra_key")),
        .adapter = adapter};
}

static enum cairn_status explain_prompt(struct invocation *run, struct layout *layout,
                                        json_t **report)
{
    struct writer items = {0};
    struct cairn_chain chain;
    json_auto_t *request = NULL;
    struct scheme_name scheme = layout_chain_scheme(layout);
    struct tokenizer_input input = {.tokenizer = tokenizer,
                                    .path = messages_path ? messages_path : text_path,
                                    .is_chat = messages_path != NULL,
                                    .chat_template = chat_template,
                                    .engine = scheme.text,
                                    .has_adapter = adapter != NULL};
    enum cairn_status status = chain_path
                                   ? prompt_read_chain(chain_path, &items, &chain, &run->error)
                               : token_list ? prompt_read_tokens(token_list, &items, &run->error)
                                            : tokenizer_run(&input, &items, &request, &run->error);
    struct cairn_prompt prompt = prompt_of(&items, request);
    if (status == CAIRN_OK)
        status = chain_path ? explain_chain(run, layout, &chain, INT64_MAX, report)
                            : explain_tokens(run, layout, &prompt, report);
    if (status == CAIRN_OK && tokenizer &&
        !(*report = with_count(*report, "prompt_tokens", prompt.token_count)))
        status = FAIL_NO_MEMORY(&run->error);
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

static void print_report(const json_t *report)
{
    diagnosis_print_hit(report);
    if (field_count(report, "hit_tokens") > 0)
        output_text(", up to the boundary %.16s", field_text(report, "hit_hash"));
    puts("\n");
    coverage_draw(report);
    output_paragraph(field_text(report, "reason"));
    if (!json_is_true(json_object_get(report, "layout_is_known")))
        puts("No engine has opened this layout here.");
    if (!chain_path && !adapter && json_is_true(json_object_get(report, "start_is_unknown")))
        output_paragraph("If the request had a LoRA adapter, give --lora. If a gateway added or "
                         "changed its salt, give the engine's with --salt. If it had media, "
                         "explain cannot compute its hashes.");
    if (tokenizer)
        printf("The prompt has %" PRIu64 " tokens. Check that against the reply's prompt_tokens.\n",
               field_count(report, "prompt_tokens"));
    print_missing(report);
    diagnosis_print_losses(report);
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
    .usage = "--layout LAYOUT (--messages | --text | --tokens | --chain) FILE",
    .summary = "Draw what is stored of a prompt, and say why its hit ends where it does",
    .details = "It hashes the prompt as the layout's engine does. A miss is no failure.",
    .example = "cairnctl explain --messages request.json --tokenizer Qwen/Qwen3-8B",
    .options = OPTIONS,
    .run = explain,
};
