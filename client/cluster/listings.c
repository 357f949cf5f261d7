/*
 * Lists one member after the other. A cursor has the server's own cursor in its low 48 bits, then
 * the member's slot, and then a digest of the members, since a change among them moves the slots.
 */
#include "base/xxh3.h"
#include "client/cluster/admission.h"
#include "client/cluster/locate_objects.h"
#include "client/cluster/missing_members.h"
#include "client/cluster/operations.h"
#include "client/single/operations.h"

#define SLOT_SHIFT 48
#define DIGEST_SHIFT 58
#define OWN_MASK ((UINT64_C(1) << SLOT_SHIFT) - 1)

_Static_assert(MEMBERS_MAX <= 1 << (DIGEST_SHIFT - SLOT_SHIFT), "a cursor has room for a slot");
_Static_assert(offsetof(struct cairn_page, cursor) == 0 &&
                   offsetof(struct cairn_boundary_page, cursor) == 0 &&
                   offsetof(struct cairn_pin_page, cursor) == 0 &&
                   sizeof(struct cairn_page) >= sizeof(struct cairn_pin_page) &&
                   sizeof(struct cairn_page) >= sizeof(struct cairn_boundary_page),
               "all kinds of page start with their cursor, and are alike when empty");

static uint64_t digest_of(const struct cluster_view *view)
{
    return XXH3_64bits(view->weighted_ids, view->serving_count * sizeof *view->weighted_ids) >>
           DIGEST_SHIFT;
}

static enum cairn_status list_at(struct call *call, struct subrequest *sub, void *context)
{
    (void)sub;
    return server_list(call, context);
}

/* An object with several copies is listed by the first member that has it. */
static enum cairn_status drop_copies(struct fanout *fanout, size_t slot, struct cairn_page *page)
{
    struct cairn_info *infos = (struct cairn_info *)page->infos;
    uint64_t *tags = (uint64_t *)page->tags;
    struct cairn_object *objects = calloc(page->count, sizeof *objects);
    for (size_t i = 0; objects && i < page->count; i++)
        objects[i] = (struct cairn_object){.group = infos[i].group,
                                           .shard = infos[i].shard,
                                           .hash_bytes = infos[i].hash_bytes,
                                           .hash = infos[i].hash};
    struct batch_args request = {.op = OP_EXISTS,
                                 .cache = fanout->cache,
                                 .chain = NULL,
                                 .objects = objects,
                                 .count = page->count};
    struct object_search search;
    enum cairn_status status = search_begin(&search, &request, OP_EXISTS) && objects
                                   ? CAIRN_OK
                                   : FAIL_NO_MEMORY(&fanout->call->error);
    if (status == CAIRN_OK) {
        fanout_add_first(fanout, slot);
        run_admitted(fanout, PATIENCE_BRIEF, search_member, &search);
        page->count = 0;
        for (size_t i = 0; i < request.count; i++) {
            if (search.statuses[i] == CAIRN_OK)
                continue;
            tags[page->count] = tags[i];
            infos[page->count++] = infos[i];
        }
    }
    search_end(&search);
    free(objects);
    return status;
}

/* A member that cannot be reached is passed over, unless it goes in the middle of its listing. */
static enum cairn_status list_next(struct fanout *fanout, const struct list_args *list, void **page)
{
    const struct cluster_view *view = fanout->view;
    uint64_t cursor = list->cursor;
    size_t slot = (cursor >> SLOT_SHIFT) % (1U << (DIGEST_SHIFT - SLOT_SHIFT));
    if (cursor != 0 && (cursor >> DIGEST_SHIFT != digest_of(view) || slot >= view->serving_count))
        return FAIL(&fanout->call->error, CAIRN_INVALID,
                    "the cluster's members have changed since the listing began");
    struct list_args own = {
        .op = list->op, .cache = list->cache, .cursor = cursor & OWN_MASK, .page = page};
    struct subrequest *sub = fanout_add(fanout, slot);
    enum cairn_status status = run_admitted_on(fanout, sub, PATIENCE_FULL, list_at, &own);
    bool is_too_old = status == CAIRN_UNSUPPORTED && list->op == OP_PINS;
    if ((status == CAIRN_UNAVAILABLE || is_too_old) && own.cursor == 0)
        status = (*page = calloc(1, sizeof(struct cairn_page)))
                     ? CAIRN_OK
                     : FAIL_NO_MEMORY(&fanout->call->error);
    else
        fanout->call->error = sub->error;
    /* An old member has no named pins, so none of its own is missing. */
    if (is_too_old)
        sub->status = CAIRN_OK;
    if (status == CAIRN_OK)
        status = report_missing_members(fanout, cursor == 0);
    if (status != CAIRN_OK)
        return status;
    uint64_t *next = *page;
    size_t next_slot = slot + (*next == 0);
    *next = next_slot < view->serving_count
                ? digest_of(view) << DIGEST_SHIFT | next_slot << SLOT_SHIFT | (*next & OWN_MASK)
                : 0;
    return list->op == OP_LIST && ((struct cairn_page *)*page)->count > 0
               ? drop_copies(fanout, slot, *page)
               : CAIRN_OK;
}

enum cairn_status cluster_list(struct call *call, const struct list_args *list)
{
    void *page = NULL;
    struct fanout fanout;
    enum cairn_status status = fanout_begin(&fanout, call, list->cache);
    if (status == CAIRN_OK)
        status = list_next(&fanout, list, &page);
    fanout_end(&fanout);
    if (status == CAIRN_OK)
        memcpy(list->page, &page, sizeof page);
    else
        free(page);
    return status;
}
