/* What one server says about itself and its contents. */
#include "base/json.h"
#include "client/single/operations.h"
#include "client/single/rpc.h"
#include "wire/named_pins.h"

static void *read_info_page(struct reader *reply)
{
    uint64_t cursor = read_u64(reply);
    uint32_t count = read_count(reply, INFO_BYTES_MIN, UINT32_MAX);
    struct cairn_page *page =
        malloc(sizeof *page + count * (sizeof *page->infos + sizeof *page->tags));
    if (!page)
        return NULL;
    struct cairn_info *infos = (struct cairn_info *)(page + 1);
    uint64_t *tags = (uint64_t *)(infos + count);
    *page = (struct cairn_page){.cursor = cursor, .count = count, .infos = infos, .tags = tags};
    for (uint32_t i = 0; i < count; i++)
        read_info(reply, &infos[i], &tags[i]);
    return page;
}

static void *read_boundary_page(struct reader *reply)
{
    uint64_t cursor = read_u64(reply);
    uint32_t count = read_count(reply, BOUNDARY_BYTES_MIN, UINT32_MAX);
    struct cairn_boundary_page *page = malloc(sizeof *page + count * sizeof *page->boundaries);
    if (!page)
        return NULL;
    struct cairn_boundary *boundaries = (struct cairn_boundary *)(page + 1);
    *page =
        (struct cairn_boundary_page){.cursor = cursor, .count = count, .boundaries = boundaries};
    for (uint32_t i = 0; i < count; i++)
        read_boundary(reply, &boundaries[i]);
    return page;
}

static void *read_pin_page(struct reader *reply)
{
    uint64_t cursor = read_u64(reply);
    uint32_t count = read_count(reply, NAMED_PIN_BYTES_MIN, UINT32_MAX);
    struct cairn_pin_page *page = malloc(sizeof *page + count * sizeof *page->pins);
    if (!page)
        return NULL;
    struct cairn_named_pin *pins = (struct cairn_named_pin *)(page + 1);
    *page = (struct cairn_pin_page){.cursor = cursor, .count = count, .pins = pins};
    for (uint32_t i = 0; i < count; i++)
        read_named_pin(reply, &pins[i]);
    return page;
}

enum cairn_status server_list(struct call *call, const struct list_args *list)
{
    struct rpc rpc;
    enum cairn_status status = rpc_start(&rpc, call, list->cache, list->op,
                                         &(struct request_body){.cursor = list->cursor});
    if (status != CAIRN_OK)
        return status;
    void *page = (list->op == OP_LIST   ? read_info_page
                  : list->op == OP_PINS ? read_pin_page
                                        : read_boundary_page)(&rpc.reply);
    status = rpc_end(&rpc, call);
    if (status == CAIRN_OK && page) {
        memcpy(list->page, &page, sizeof page);
        return CAIRN_OK;
    }
    free(page);
    return status == CAIRN_OK ? FAIL_NO_MEMORY(&call->error) : status;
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

/* The layouts and a request's lookups come in pages, and the other reports in one reply. */
enum cairn_status server_report(struct call *call, const struct report_args *report)
{
    struct request_body body = report->body;
    struct writer text = {0};
    enum cairn_status status;
    bool is_paged = report->op == OP_LAYOUTS || report->op == OP_FIND_REQUEST;
    if (is_paged)
        write_u8(&text, '[');
    do {
        struct rpc rpc;
        if ((status = rpc_start(&rpc, call, NULL, report->op, &body)) != CAIRN_OK)
            break;
        if (is_paged) {
            body.cursor = read_u64(&rpc.reply);
            append_items(&text, &rpc.reply);
        } else {
            struct slice json = read_string(&rpc.reply);
            write_raw(&text, json.data, json.bytes);
        }
        status = rpc_end(&rpc, call);
    } while (status == CAIRN_OK && body.cursor != 0);
    if (is_paged)
        write_u8(&text, ']');
    write_u8(&text, '\0');
    if (status == CAIRN_OK && text.failed)
        status = FAIL_NO_MEMORY(&call->error);
    if (status == CAIRN_OK)
        *report->json = (char *)text.data;
    else
        writer_free(&text);
    return status;
}

enum cairn_status fetch_json(struct call *call, const struct report_args *args, json_t **report)
{
    char *text = NULL;
    enum cairn_status status = server_report(
        call, &(struct report_args){.op = args->op, .body = args->body, .json = &text});
    if (status == CAIRN_OK && !(*report = json_loads(text, 0, NULL)))
        status = FAIL(&call->error, CAIRN_PROTOCOL_ERROR, "its report is not JSON");
    free(text);
    return status;
}

enum cairn_status deliver_json(struct call *call, enum cairn_status status, json_t *report,
                               char **json)
{
    if (status != CAIRN_OK) {
        json_decref(report);
        return status;
    }
    return (*json = json_to_text(report)) ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
}

json_t *describe_addresses(const struct address *addresses, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        struct address address = addresses[i];
        text_make_printable(address.text);
        list = with_item(list, json_string(address.text));
    }
    return list;
}

enum cairn_status server_members(struct call *call, char **json)
{
    const struct dialer *dialer = &server_of(call)->sessions.dialer;
    json_t *report = NULL;
    enum cairn_status status = fetch_json(call, &(struct report_args){.op = OP_STATUS}, &report);
    const struct transport *transport = session_transport(&server_of(call)->sessions);
    json_t *members = json_pack(
        "[{sn ss so sn ss sn so?}]", "id", "state", "up", "addresses",
        describe_addresses(dialer->addresses, dialer->address_count), "capacity_bytes", "data_path",
        transport_name(transport ? transport->number : TRANSPORT_NONE), "error", "status", report);
    return deliver_json(call, status, members, json);
}
