/* cairnctl purge --salt, --untagged and --tenant. */
#include "tools/cairnctl/tenant_purge.h"

#include "base/vector.h"
#include "keys/tag.h"
#include "tools/common/files.h"
#include "tools/common/output.h"

#include <inttypes.h>
#include <strings.h>
#include <unistd.h>

#define SALT_FILE_BYTES_MAX (16 * MIB)

struct tag_list {
    VECTOR(uint64_t) all;
};

static const struct column COLUMNS[] = {{"OBJECTS", "objects", 10},
                                        {"BYTES", "object_bytes", 10},
                                        {"UNTAGGED", "untagged_objects", 10},
                                        {"FINGERPRINT", "fingerprint", -32},
                                        {"LAYOUT", "layout", 0},
                                        {0}};

static enum cairn_status add_salt(struct tag_list *tags, const char *salt, size_t bytes,
                                  struct error *error)
{
    uint64_t tag;
    enum cairn_status status =
        tag_from_salt((struct slice){(const uint8_t *)salt, bytes}, &tag, error);
    if (status == CAIRN_OK)
        VECTOR_PUSH(&tags->all, tag);
    return status;
}

/* A salt that is read with one byte too many matches nothing, and the purge would seem done. */
static const char *find_ambiguity(const char *line, size_t bytes)
{
    if (line[0] == ' ' || line[bytes - 1] == ' ')
        return "begins or ends with a space";
    if (text_quote_bytes(line, bytes) > 0)
        return "is in quotes";
    if (strcspn(line, ",;\t") < bytes)
        return "has a comma, a semicolon or a tab";
    return NULL;
}

/* `text` ends with a NUL. The errors do not quote it. */
static enum cairn_status add_salt_lines(struct tag_list *tags, const char *text, size_t bytes,
                                        struct error *error)
{
    if (text_is_utf16(text, bytes))
        return FAIL(error, CAIRN_INVALID, TEXT_UTF16_REFUSAL);
    if (strlen(text) < bytes)
        return FAIL(error, CAIRN_INVALID, "it has a NUL byte; expected one salt a line");
    size_t count = tags->all.count;
    const char *line = text + text_bom_bytes(text, bytes);
    for (size_t number = 1; *line; number++) {
        size_t length = strcspn(line, "\r\n");
        bool is_blank = strspn(line, " \t") >= length;
        const char *ambiguity = is_blank ? NULL : find_ambiguity(line, length);
        if (ambiguity)
            return FAIL(error, CAIRN_INVALID,
                        "line %zu %s; give one bare salt a line, or use --salt if that is part of "
                        "the salt",
                        number, ambiguity);
        if (!is_blank && add_salt(tags, line, length, error) != CAIRN_OK)
            return CAIRN_NO_MEMORY;
        line += length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : line[length] != '\0');
    }
    return tags->all.count > count ? CAIRN_OK : FAIL(error, CAIRN_INVALID, "it has no salt");
}

static enum cairn_status read_salts(struct tag_list *tags, const char *path, struct error *error)
{
    struct writer text = {0};
    enum cairn_status status = file_read(path, SALT_FILE_BYTES_MAX, &text, error);
    write_u8(&text, '\0');
    if (status == CAIRN_OK) {
        status = text.failed ? FAIL_NO_MEMORY(error)
                             : add_salt_lines(tags, (const char *)text.data, text.bytes - 1, error);
        if (status != CAIRN_OK)
            error_prefix(error, "%s", path_is_standard(path) ? "standard input" : path);
    }
    writer_free(&text);
    return status;
}

static enum cairn_status gather_tags(struct invocation *run, const struct purge_choice *choice,
                                     struct tag_list *tags)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < choice->salts.count; i++) {
        const char *salt = choice->salts.all[i];
        if (path_is_standard(salt))
            return MISUSE(run, "to read salts from standard input, give --salt-file -");
        status = add_salt(tags, salt, strlen(salt), &run->error);
    }
    for (size_t i = 0; status == CAIRN_OK && i < choice->salt_paths.count; i++) {
        const char *path = choice->salt_paths.all[i];
        if (path_is_standard(path) && !choice->is_confirmed && !choice->is_dry_run)
            return MISUSE(run, "standard input has the salts and not an answer, so give --yes or "
                               "--dry-run");
        status = read_salts(tags, path, &run->error);
    }
    if (choice->takes_untagged)
        VECTOR_PUSH(&tags->all, CAIRN_TAG_NONE);
    return status == CAIRN_OK && tags->all.failed ? FAIL_NO_MEMORY(&run->error) : status;
}

static enum cairn_status ask_servers(struct invocation *run, const struct purge_choice *choice,
                                     const struct tag_list *tags, bool is_dry_run, json_t **layouts)
{
    char *text = NULL;
    uint32_t flags =
        (is_dry_run ? CAIRN_DRY_RUN : 0) | (choice->has_one_server ? CAIRN_ONE_SERVER : 0);
    const struct cairn_options *options = REPORT_OPTIONS(run, .flags = flags);
    caveats_forget_missing(&run->caveats);
    enum cairn_status status =
        tags->all.count > 0
            ? cairn_purge_tags(run->client, tags->all.items, tags->all.count, options, &text)
            : cairn_purge_tenant(run->client, options, &text);
    status = report_parse(run, status, text, layouts);
    if (status == CAIRN_OK && !choice->has_one_server)
        caveats_note_proxies(&run->caveats, run->client, run->json);
    return status;
}

static uint64_t total_of(const json_t *layouts, const char *field)
{
    uint64_t total = 0;
    for (size_t i = 0; i < json_array_size(layouts); i++)
        total += field_count(json_array_get(layouts, i), field);
    return total;
}

/* The question goes to standard error, so that --json stays JSON. */
enum cairn_status purge_confirm(struct invocation *run, struct cairn_tally tally, const char *whose)
{
    fprintf(stderr, "Delete %" PRIu64 " objects (%s) of %s? [y/N] ", tally.objects,
            size_format(tally.bytes).text, whose);
    char answer[16] = "";
    bool has_answer = fgets(answer, sizeof answer, stdin) != NULL;
    if (!has_answer || !isatty(STDIN_FILENO))
        fputc('\n', stderr);
    answer[strcspn(answer, "\r\n")] = '\0';
    if (strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0)
        return CAIRN_OK;
    return FAIL(&run->error, CAIRN_CANCELLED, "nothing was deleted%s",
                has_answer ? "" : ", since no answer came; --yes does not ask");
}

static enum cairn_status confirm(struct invocation *run, const struct purge_choice *choice,
                                 const struct tag_list *tags)
{
    json_auto_t *layouts = NULL;
    enum cairn_status status = ask_servers(run, choice, tags, true, &layouts);
    if (status != CAIRN_OK)
        return status;
    size_t salt_count = tags->all.count - choice->takes_untagged;
    char whose[128];
    if (tags->all.count == 0)
        snprintf(whose, sizeof whose, "the tenant %s, which is all that it has", run->tenant);
    else if (salt_count == 0)
        snprintf(whose, sizeof whose, "untagged prompts");
    else
        snprintf(whose, sizeof whose, "%zu salt%s%s", salt_count, salt_count == 1 ? "" : "s",
                 choice->takes_untagged ? " and of untagged prompts" : "");
    return purge_confirm(run,
                         (struct cairn_tally){.objects = total_of(layouts, "objects"),
                                              .bytes = total_of(layouts, "object_bytes")},
                         whose);
}

static enum cairn_status print_text(struct invocation *run, const json_t *layouts, bool is_dry_run)
{
    struct listing listing = {.run = run, .columns = COLUMNS};
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < json_array_size(layouts); i++)
        status = listing_add(&listing, json_incref(json_array_get(layouts, i)));
    printf("%s%s %" PRIu64 " objects (%s).\n", listing.rows > 0 ? "\n" : "",
           is_dry_run ? "Would delete" : "Deleted", total_of(layouts, "objects"),
           size_format(total_of(layouts, "object_bytes")).text);
    return status;
}

static void warn_of_untagged(const json_t *layouts)
{
    uint64_t objects = total_of(layouts, "untagged_objects");
    uint64_t prompts = total_of(layouts, "untagged_prompts");
    if (objects == 0)
        return;
    fprintf(stderr, "Untagged objects are left: %" PRIu64, objects);
    if (prompts > 0)
        fprintf(stderr, ", in %" PRIu64 " prompt%s", prompts, prompts == 1 ? "" : "s");
    fputs(". Their clients did not say which salt they have.\n"
          "To delete all of them too, repeat this with --untagged.\n",
          stderr);
}

static enum cairn_status print_outcome(struct invocation *run, json_t *layouts, bool is_dry_run)
{
    static const char *const TOTALS[] = {"objects", "object_bytes", "untagged_objects",
                                         "untagged_prompts"};
    json_t *record = with_text(json_object(), "result", is_dry_run ? "dry_run" : "purged");
    for (size_t i = 0; i < COUNT_OF(TOTALS); i++)
        record = with_count(record, TOTALS[i], total_of(layouts, TOTALS[i]));
    json_auto_t *whole = with_field(record, "layouts", json_incref(layouts));
    enum cairn_status status =
        run->json ? output_json(run, json_incref(whole)) : print_text(run, layouts, is_dry_run);
    fflush(stdout);
    warn_of_untagged(layouts);
    return status;
}

enum cairn_status purge_all_layouts(struct invocation *run, const struct purge_choice *choice)
{
    struct tag_list tags = {0};
    json_auto_t *layouts = NULL;
    enum cairn_status status = gather_tags(run, choice, &tags);
    if (status == CAIRN_OK)
        status = cli_connect(run);
    if (status == CAIRN_OK && !choice->is_dry_run && !choice->is_confirmed)
        status = confirm(run, choice, &tags);
    if (status == CAIRN_OK)
        status = ask_servers(run, choice, &tags, choice->is_dry_run, &layouts);
    VECTOR_FREE(&tags.all);
    return status == CAIRN_OK ? print_outcome(run, layouts, choice->is_dry_run) : status;
}
