/* What a cluster says about itself: its members, and the sum of those that answer. */
#include "base/json.h"
#include "client/cluster/absences.h"
#include "client/cluster/known_forks.h"
#include "client/cluster/merge_reports.h"
#include "client/cluster/missing_members.h"
#include "client/cluster/operations.h"
#include "client/single/operations.h"

static enum cairn_status fetch_from(struct call *call, struct subrequest *sub, void *args)
{
    return fetch_json(call, args, &sub->report);
}

/* Both are in order, the newest first. It takes over the first. */
static json_t *merge_lookups(json_t *sum, const json_t *more)
{
    json_t *merged = json_array();
    for (size_t i = 0, k = 0; i < json_array_size(sum) || k < json_array_size(more);) {
        json_t *ours = json_array_get(sum, i);
        json_t *theirs = json_array_get(more, k);
        bool is_theirs = !ours || strcmp(field_text(theirs, "time"), field_text(ours, "time")) > 0;
        merged = with_item(merged, json_incref(is_theirs ? theirs : ours));
        *(is_theirs ? &k : &i) += 1;
    }
    json_decref(sum);
    return merged;
}

/* Of the members without the prompt, one that has lost it knows more than one that never had it. */
static bool explains_better(const json_t *report, const json_t *other)
{
    static const char *const REACHES[] = {"hit_tokens", "attention_tokens"};
    for (size_t i = 0; i < COUNT_OF(REACHES); i++) {
        if (field_count(report, REACHES[i]) != field_count(other, REACHES[i]))
            return field_count(report, REACHES[i]) > field_count(other, REACHES[i]);
    }
    return field_count(json_object_get(report, "lost_tokens"), "never_stored") <
           field_count(json_object_get(other, "lost_tokens"), "never_stored");
}

/* A trace must tell of the members that it lacks. It takes over the pages. */
static json_t *add_trace_page(json_t *pages, const struct subrequest *sub)
{
    struct error cause;
    error_set(&cause, "member %s: %s", member_id_format(sub->member->record.id).text,
              sub->error.text);
    return with_item(pages ? pages : json_array(),
                     sub->status == CAIRN_OK ? json_incref(json_array_get(sub->report, 0))
                                             : with_text(json_object(), "error", cause.text));
}

/* Takes over the sum. */
static json_t *add_report(enum op op, json_t *sum, const struct subrequest *sub)
{
    if (op == OP_TRACE)
        return add_trace_page(sum, sub);
    if (op == OP_EXPLAIN && (!sum || explains_better(sub->report, sum))) {
        json_decref(sum);
        return with_text(json_incref(sub->report), "member",
                         member_id_format(sub->member->record.id).text);
    }
    if (!sum)
        return json_incref(sub->report);
    if (op == OP_LOOKUPS || op == OP_FIND_REQUEST)
        return merge_lookups(sum, sub->report);
    if (op == OP_LAYOUTS || op == OP_TENANTS)
        sum_items_by(sum, sub->report, op == OP_LAYOUTS ? "fingerprint" : "name");
    else if (op != OP_EXPLAIN)
        sum_objects(sum, sub->report);
    return sum;
}

/* An explanation is of what a lookup would find, so it comes from the chain's candidates. */
static enum cairn_status add_subrequests(struct fanout *fanout, const struct report_args *args)
{
    if (args->op != OP_EXPLAIN) {
        fanout_add_first(fanout, fanout->view->serving_count);
        return CAIRN_OK;
    }
    struct layout *layout;
    struct slice json = args->body.layout_json;
    enum cairn_status status =
        layout_parse((const char *)json.data, json.bytes, &layout, &fanout->call->error);
    if (status == CAIRN_OK) {
        forks_learn(fanout->call, fanout->view, layout, &args->body.chain);
        fanout_add_candidates(fanout, layout, &args->body.chain);
        layout_free(layout);
    }
    return status;
}

enum cairn_status cluster_report(struct call *call, const struct report_args *args)
{
    struct fanout fanout;
    json_t *sum = NULL;
    size_t answered = 0;
    enum cairn_status status = fanout_begin(&fanout, call, NULL);
    if (status == CAIRN_OK && (status = add_subrequests(&fanout, args)) == CAIRN_OK) {
        fanout_run(&fanout, PATIENCE_BRIEF, fetch_from, (void *)args);
        status = fanout_any(&fanout);
    }
    for (size_t i = 0; status == CAIRN_OK && i < fanout.count; i++) {
        if (fanout.subs[i].status != CAIRN_OK && args->op != OP_TRACE)
            continue;
        sum = add_report(args->op, sum, &fanout.subs[i]);
        status = sum ? CAIRN_OK : FAIL_NO_MEMORY(&call->error);
        answered++;
    }
    if (status == CAIRN_OK && args->op == OP_STATUS)
        sum = with_count(with_count(sum, "members", fanout.view->count), "members_up", answered);
    if (status == CAIRN_OK)
        status = args->op == OP_FIND_REQUEST && json_array_size(sum) == 0
                     ? require_all_members(&fanout, "no lookup of this request was found")
                     : report_missing_members(&fanout, true);
    fanout_end(&fanout);
    return deliver_json(call, status, sum, args->json);
}

static json_t *describe_member(const struct cluster_view *view, const struct subrequest *sub,
                               bool has_capacity)
{
    const struct member_record *record = &sub->member->record;
    bool is_up = sub->status == CAIRN_OK;
    json_t *member = with_text(json_object(), "id", member_id_format(record->id).text);
    const char *own_state = is_up ? field_text(sub->report, "state") : "";
    member = with_text(member, "state",
                       *own_state && strcmp(own_state, "serving") != 0 ? own_state
                       : sub->slot >= view->present_count              ? "away"
                       : is_up                                         ? "up"
                                                                       : "unreachable");
    member = with_field(member, "addresses",
                        describe_addresses(record->addresses, record->address_count));
    member = with_field(member, "capacity_bytes",
                        has_capacity && !record->is_unnamed
                            ? json_integer((json_int_t)view->weighted_ids[sub->slot].weight)
                            : json_null());
    const struct transport *transport =
        is_up ? session_transport(&sub->member->client->sessions) : NULL;
    member =
        with_text(member, "data_path",
                  is_up ? transport_name(transport ? transport->number : TRANSPORT_NONE) : NULL);
    member = with_text(member, "error", is_up ? NULL : sub->error.text);
    return with_field(member, "status", is_up ? json_incref(sub->report) : json_null());
}

static json_t *describe_absence(const struct absence *absence)
{
    json_t *member =
        json_pack("{ss ss s[s] sn sn}", "id", member_id_format(absence->id).text, "state", "away",
                  "addresses", absence->peer.address, "capacity_bytes", "data_path");
    return with_field(with_text(member, "error", absence->reason), "status", json_null());
}

/* All that the view names, and those of the members' lists that a delete would need. */
static json_t *describe_members(struct comparison *comparison)
{
    struct fanout *fanout = &comparison->fanout;
    bool has_capacity = cluster_of(fanout->call)->url.kind == CLUSTER_ETCD;
    json_t *members = json_array();
    FOR_EACH_SUBREQUEST (sub, fanout)
        sub->is_due = answer_of_member(sub) != NULL;
    fanout_run(fanout, PATIENCE_BRIEF, fetch_from, &(struct report_args){.op = OP_STATUS});
    FOR_EACH_SUBREQUEST (sub, fanout) {
        if (sub->slot < comparison->named_count || answer_of_member(sub))
            members = with_item(members, describe_member(fanout->view, sub, has_capacity));
    }
    struct absence absence;
    for (size_t cursor = 0; absences_next(comparison, &cursor, &absence);) {
        const struct subrequest *sub =
            comparison_find_member(comparison, absence.peer.placement_id);
        if (!sub || sub->slot >= comparison->named_count || answer_of_member(sub))
            members = with_item(members, describe_absence(&absence));
    }
    return members;
}

enum cairn_status cluster_members(struct call *call, char **json)
{
    struct comparison comparison;
    json_t *members = NULL;
    enum cairn_status status = comparison_begin(&comparison, call, NULL);
    if (status == CAIRN_OK)
        status = comparison_ask_all(&comparison, PATIENCE_BRIEF);
    if (status == CAIRN_OK)
        status = absences_forget_crashed(&comparison);
    if (status == CAIRN_OK) {
        members = describe_members(&comparison);
    } else if (comparison.fanout.view && comparison.fanout.view->count == 0) {
        members = json_array();
        status = CAIRN_OK;
        call->error.text[0] = '\0';
    }
    /* A listing tells the servers nothing, now or through a later call. */
    comparison.known.count = 0;
    comparison_end(&comparison);
    return deliver_json(call, status, members, json);
}
