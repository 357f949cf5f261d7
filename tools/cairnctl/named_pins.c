/* cairnctl pins, and the named pins of cairnctl pin and unpin. */
#include "tools/cairnctl/named_pins.h"

#include "tools/cairnctl/catalog.h"
#include "tools/cairnctl/commands.h"

static const char *selector, *name_start;

static const struct cli_option OPTIONS[] = {
    SELECTOR_OPTION(selector),
    {"--name", "TEXT", "Only the pins whose names start with this", .text = &name_start},
    {0},
};

static const struct column COLUMNS[] = {
    {"EXPIRES", "expires", -20},
    {"TOKENS", "tokens", 8},
    {"OBJECTS", "objects", 8},
    {"SIZE", "object_bytes", 10},
    {"LAYOUT", "label", -24},
    {"NAME", "name", 0},
    {0},
};

static json_t *with_pin(json_t *row, const struct layout *layout, const struct cairn_named_pin *pin)
{
    row = with_text(with_text(row, "name", pin->name), "layout", layout->name);
    row = with_text(row, "fingerprint", layout->fingerprint_hex);
    row = with_count(row, "tokens", pin->tokens);
    row = with_hash(row, "to", (struct slice){pin->boundaries, pin->hash_bytes});
    row = with_count(with_count(row, "objects", pin->objects), "object_bytes", pin->bytes);
    return pin->expires_at_s ? with_time(row, "expires", pin->expires_at_s)
                             : with_text(row, "expires", NULL);
}

static enum cairn_status print_outcome(struct invocation *run, enum cairn_status status,
                                       const char *result, const struct layout *layout,
                                       const struct cairn_named_pin *pin)
{
    if (cli_check(run, status) != CAIRN_OK)
        return status;
    return output_record(run, with_pin(json_pack("{ss}", "result", result), layout, pin));
}

enum cairn_status named_pin_set(struct invocation *run, const struct layout_reader *reader,
                                const char *name, struct slice boundary, uint32_t duration_s,
                                bool ignores_quota)
{
    const struct cairn_options *options =
        CAIRN_OPTIONS(.flags = ignores_quota ? CAIRN_NO_QUOTA : 0);
    struct cairn_named_pin pin;
    struct cairn_chain ends = {boundary.data, (uint32_t)boundary.bytes, 1};
    enum cairn_status status =
        boundary.bytes > 0
            ? cairn_set_pin_at(reader->cache, name, &ends, 0, duration_s, options, &pin)
            : cairn_renew_pin(reader->cache, name, duration_s, options, &pin);
    return print_outcome(run, status, boundary.bytes > 0 ? "pinned" : "renewed", reader->layout,
                         &pin);
}

enum cairn_status named_pin_release(struct invocation *run, const struct layout_reader *reader,
                                    const char *name)
{
    struct cairn_named_pin pin;
    enum cairn_status status = cairn_release_pin(reader->cache, name, NULL, &pin);
    return print_outcome(run, status, "unpinned", reader->layout, &pin);
}

static enum cairn_status list_page(struct listing *listing, const struct layout *layout,
                                   const struct cairn_pin_page *page)
{
    enum cairn_status status = CAIRN_OK;
    for (size_t i = 0; status == CAIRN_OK && i < page->count; i++) {
        if (name_start && strncmp(page->pins[i].name, name_start, strlen(name_start)) != 0)
            continue;
        json_t *row = with_pin(json_object(), layout, &page->pins[i]);
        if (!listing->run->json)
            row = with_field(row, "label",
                             json_sprintf("%s#%.8s", layout->name, layout->fingerprint_hex));
        status = listing_add(listing, row);
    }
    return status;
}

static enum cairn_status list_layout(struct listing *listing, json_t *entry)
{
    struct layout_reader reader;
    enum cairn_status status = layout_reader_open(listing->run, entry, &reader);
    for (uint64_t cursor = 0; status == CAIRN_OK;) {
        struct cairn_pin_page *page;
        status = cli_check(
            listing->run,
            cairn_list_pins(reader.cache, cursor, REPORT_OPTIONS(listing->run, .flags = 0), &page));
        if (status != CAIRN_OK)
            break;
        status = list_page(listing, reader.layout, page);
        cursor = page->cursor;
        cairn_free(page);
        if (cursor == 0)
            break;
    }
    layout_reader_close(&reader);
    return status;
}

static enum cairn_status list_pins(struct invocation *run)
{
    return catalog_each(&(struct listing){.run = run, .columns = COLUMNS}, selector, list_layout);
}

const struct command PINS_COMMAND = {
    .name = "pins",
    .usage = "[--layout LAYOUT] [--name TEXT]",
    .summary = "List the named pins, and when they expire",
    .details = "Pins may share objects, so their sizes can add up to more than is pinned.\n"
               "The pins without a name show in cairnctl tree.",
    .example = "cairnctl pins --name session/",
    .options = OPTIONS,
    .run = list_pins,
};
