/* What the server says about itself and its contents. */
#include "client/exchange.h"

#include <stdlib.h>

struct inspect_arguments {
    struct cairn_cache *cache;
    uint64_t cursor;
    struct cairn_page **page;
    char **json;
};

static struct cairn_page *read_page(struct reader *reply)
{
    uint64_t cursor = read_u64(reply);
    uint32_t count = read_count(reply, INFO_BYTES_MIN, UINT32_MAX);
    struct cairn_page *page = malloc(sizeof *page + count * sizeof *page->infos);
    if (!page)
        return NULL;
    struct cairn_info *infos = (struct cairn_info *)(page + 1);
    *page = (struct cairn_page){cursor, count, infos};
    for (uint32_t i = 0; i < count; i++)
        read_info(reply, &infos[i]);
    return page;
}

static enum cairn_status list_page(struct call *call, void *arguments)
{
    const struct inspect_arguments *list = arguments;
    if (!list->page)
        return FAIL(&call->error, CAIRN_INVALID, "the place for the page is NULL");
    *list->page = NULL;
    struct exchange exchange;
    enum cairn_status status = exchange_start(&exchange, call, list->cache, OP_LIST,
                                              &(struct request_body){.cursor = list->cursor});
    if (status != CAIRN_OK)
        return status;
    struct cairn_page *page = read_page(&exchange.reply);
    status = exchange_end(&exchange, call);
    if (status == CAIRN_OK && page) {
        *list->page = page;
        return CAIRN_OK;
    }
    free(page);
    return status == CAIRN_OK ? FAIL_NO_MEMORY(&call->error) : status;
}

enum cairn_status cairn_list(struct cairn_cache *cache, uint64_t cursor,
                             const struct cairn_options *options, struct cairn_page **page)
{
    struct inspect_arguments list = {cache, cursor, page};
    return call_run(client_of(cache), options, list_page, &list, sizeof list);
}

/* Hands the text over if all went well. */
static enum cairn_status deliver(struct call *call, enum cairn_status status, struct writer *text,
                                 char **json)
{
    write_u8(text, '\0');
    if (status == CAIRN_OK && !json)
        status = FAIL(&call->error, CAIRN_INVALID, "the place for the JSON is NULL");
    if (status == CAIRN_OK && text->failed)
        status = FAIL_NO_MEMORY(&call->error);
    if (status != CAIRN_OK)
        writer_free(text);
    if (json)
        *json = (char *)text->data;
    return status;
}

static enum cairn_status fetch_report(struct call *call, enum op op, void *arguments)
{
    struct writer text = {0};
    struct exchange exchange;
    enum cairn_status status = exchange_start(&exchange, call, NULL, op, &(struct request_body){0});
    if (status == CAIRN_OK) {
        struct slice json = read_string(&exchange.reply);
        write_raw(&text, json.data, json.bytes);
        status = exchange_end(&exchange, call);
    }
    return deliver(call, status, &text, ((struct inspect_arguments *)arguments)->json);
}

static enum cairn_status fetch_activity(struct call *call, void *arguments)
{
    return fetch_report(call, OP_ACTIVITY, arguments);
}

enum cairn_status cairn_server_activity(struct cairn_client *client,
                                        const struct cairn_options *options, char **json)
{
    struct inspect_arguments inspect = {.json = json};
    return call_run(client, options, fetch_activity, &inspect, sizeof inspect);
}

static enum cairn_status fetch_status(struct call *call, void *arguments)
{
    return fetch_report(call, OP_STATUS, arguments);
}

enum cairn_status cairn_server_status(struct cairn_client *client,
                                      const struct cairn_options *options, char **json)
{
    struct inspect_arguments inspect = {.json = json};
    return call_run(client, options, fetch_status, &inspect, sizeof inspect);
}

/* Adds the items of a page, which is an array without spaces around it, to an open array. */
static void append_items(struct writer *text, struct reader *reply)
{
    struct slice page = read_string(reply);
    if (page.bytes < 2 || page.data[0] != '[' || page.data[page.bytes - 1] != ']') {
        reader_fail(reply);
        return;
    }
    if (page.bytes > 2 && text->bytes > 1)
        write_u8(text, ',');
    write_raw(text, page.data + 1, page.bytes - 2);
}

static enum cairn_status fetch_layouts(struct call *call, void *arguments)
{
    struct writer text = {0};
    struct request_body body = {0};
    enum cairn_status status;
    write_u8(&text, '[');
    do {
        struct exchange exchange;
        status = exchange_start(&exchange, call, NULL, OP_LAYOUTS, &body);
        if (status == CAIRN_OK) {
            body.cursor = read_u64(&exchange.reply);
            append_items(&text, &exchange.reply);
            status = exchange_end(&exchange, call);
        }
    } while (status == CAIRN_OK && body.cursor != 0);
    write_u8(&text, ']');
    return deliver(call, status, &text, ((struct inspect_arguments *)arguments)->json);
}

enum cairn_status cairn_server_layouts(struct cairn_client *client,
                                       const struct cairn_options *options, char **json)
{
    struct inspect_arguments inspect = {.json = json};
    return call_run(client, options, fetch_layouts, &inspect, sizeof inspect);
}
