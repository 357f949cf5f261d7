/* Finds a layout and its sizes. It asks a server only for what no file gives. */
#include "tools/bench/layout_source.h"

#include "keys/json_input.h"
#include "tools/common/files.h"
#include "tools/common/layout_entries.h"
#include "tools/common/output.h"

#include <strings.h>

#define SAVED_ENTRIES_BYTES_MAX (16 * MIB)

static bool names_file(const char *selector)
{
    const char *suffix = strrchr(selector, '.');
    return path_is_standard(selector) || file_layout_exists(selector) ||
           (suffix && strcasecmp(suffix, ".json") == 0);
}

/* Gives either the layout or the entry. */
static enum cairn_status read_file(const char *path, struct layout **layout, json_t **entry,
                                   struct error *error)
{
    struct writer text = {0};
    enum cairn_status status = file_read_layout_text(path, SAVED_ENTRIES_BYTES_MAX, &text, error);
    if (status == CAIRN_OK) {
        json_auto_t *saved =
            json_input_load((const char *)text.data, text.bytes, 0, &(json_error_t){0});
        if (json_object_get(json_array_get(saved, 0), "sizes"))
            status = layout_entries_take_only(saved, entry, error);
        else
            status = layout_parse((const char *)text.data, text.bytes, layout, error);
        if (status != CAIRN_OK)
            error_prefix(error, "%s", path);
    }
    writer_free(&text);
    return status;
}

/* The first, or the number of groups. */
static uint32_t group_without_bytes(const struct layout *layout)
{
    uint32_t i = 0;
    while (i < layout->group_count &&
           (layout->groups[i].bytes || layout->groups[i].kind == GROUP_BLOB))
        i++;
    return i;
}

/* For the layout if there is one, and else for the selector. */
static enum cairn_status ask_server(struct invocation *run, const char *selector,
                                    const struct layout *layout, json_t **entry)
{
    json_auto_t *entries = NULL;
    enum cairn_status status = cli_connect(run);
    if (status == CAIRN_OK)
        status = report_fetch(run, cairn_server_layouts, &entries);
    if (status != CAIRN_OK && !layout)
        error_prefix(&run->error, "\"%.100s\" is not a file, and no server gave its layouts",
                     selector);
    if (status == CAIRN_OK)
        status = layout ? layout_entries_select_exact(entries, layout->name,
                                                      layout->fingerprint_hex, &run->error)
                        : layout_entries_select(entries, selector, &run->error);
    if (status != CAIRN_OK && layout)
        error_prefix(&run->error, "%s: group %u has no \"bytes\", and no server gave its sizes",
                     selector, group_without_bytes(layout));
    return status == CAIRN_OK ? layout_entries_take_only(entries, entry, &run->error) : status;
}

enum cairn_status layout_source_read(struct invocation *run, const char *selector,
                                     struct layout **layout, json_t **entry)
{
    *layout = NULL;
    *entry = NULL;
    enum cairn_status status =
        names_file(selector) ? read_file(selector, layout, entry, &run->error) : CAIRN_OK;
    bool is_complete =
        *entry || (*layout && group_without_bytes(*layout) == (*layout)->group_count);
    if (status == CAIRN_OK && !is_complete)
        status = ask_server(run, selector, *layout, entry);
    return status == CAIRN_OK && !*layout ? layout_entry_parse(*entry, layout, &run->error)
                                          : status;
}
