/* The members that a report lacks. */
#include "client/cluster/missing_members.h"

#include "base/json.h"
#include "client/cluster/absences.h"

/* Takes over the list. Most reasons name the address already. */
static json_t *with_member(json_t *list, uint64_t id, const char *address, const char *reason)
{
    struct error place, cause;
    error_set(&place, "%s", address);
    error_set(&cause, "%s", reason);
    if (!strstr(cause.text, place.text))
        error_prefix(&cause, "%s", place.text);
    return with_item(list, json_pack("{ss ss ss}", "id", member_id_format(id).text, "address",
                                     place.text, "error", cause.text));
}

/* Those that a delete would need, and that the view does not have among those that serve. */
static enum cairn_status add_away(const struct fanout *fanout, json_t **missing)
{
    const struct cluster_view *view = fanout->view;
    struct call call = *fanout->call;
    struct comparison comparison;
    enum cairn_status status = comparison_begin(&comparison, &call, fanout->view);
    if (status == CAIRN_OK)
        status = comparison_ask_all(&comparison, PATIENCE_BRIEF);
    if (status == CAIRN_OK)
        status = absences_forget_crashed(&comparison);
    struct absence absence;
    for (size_t cursor = 0; status == CAIRN_OK && absences_next(&comparison, &cursor, &absence);) {
        if (view_find(view, absence.id) >= view->serving_count)
            *missing = with_member(*missing, absence.id, absence.peer.address, absence.reason);
    }
    FOR_EACH_SUBREQUEST (sub, &comparison.fanout) {
        if (sub->slot >= view->serving_count && answer_of_member(sub))
            *missing = with_member(*missing, sub->member->record.id, member_label(sub->member),
                                   "it runs, but is away from the cluster");
    }
    /* A report tells the servers nothing, now or through a later call. */
    comparison.known.count = 0;
    comparison_end(&comparison);
    if (status != CAIRN_OK)
        fanout->call->error = call.error;
    return status;
}

static enum cairn_status find_missing(const struct fanout *fanout, bool with_away, json_t **missing)
{
    *missing = json_array();
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->status != CAIRN_OK)
            *missing = with_member(*missing, sub->member->record.id, member_label(sub->member),
                                   sub->error.text);
    }
    enum cairn_status status = with_away ? add_away(fanout, missing) : CAIRN_OK;
    char **text = fanout->call->options.missing_members;
    bool is_wanted = status == CAIRN_OK && text && json_array_size(*missing) > 0;
    if (!*missing || (is_wanted && !(*text = json_dumps(*missing, JSON_COMPACT))))
        return FAIL_NO_MEMORY(&fanout->call->error);
    return status;
}

enum cairn_status report_missing_members(const struct fanout *fanout, bool with_away)
{
    json_auto_t *missing = NULL;
    return fanout->call->options.missing_members ? find_missing(fanout, with_away, &missing)
                                                 : CAIRN_OK;
}

enum cairn_status require_all_members(const struct fanout *fanout, const char *finding)
{
    json_auto_t *missing = NULL;
    enum cairn_status status = find_missing(fanout, true, &missing);
    size_t count = json_array_size(missing);
    if (status != CAIRN_OK || count == 0)
        return status;
    const json_t *first = json_array_get(missing, 0);
    return FAIL(&fanout->call->error, CAIRN_INCOMPLETE,
                "%s, but %zu of the members could not be asked, first %s (%s)", finding, count,
                field_text(first, "id"), field_text(first, "error"));
}
