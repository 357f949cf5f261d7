/* Describes diagnoses, in JSON and in words: those of recent lookups, and that of one chain. */
#include "reports/layout_diff.h"
#include "reports/reports.h"

#include <stdio.h>

/* Each parses two layouts, and a report has many lookups. */
#define COMPARISONS_MAX 16
#define REASON_BYTES_MAX 2047

json_t *report_losses(const uint64_t lost_tokens[MISS_CAUSES])
{
    json_t *losses = json_object();
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++)
        losses = with_count(losses, miss_cause_name(cause), lost_tokens[cause]);
    return losses;
}

/* `compared` has the descriptions so far by their pair of layouts, so that each is made once. */
static json_t *describe_other(const struct layout *layout, const struct layout *other,
                              json_t *compared)
{
    if (!other)
        return json_null();
    char pair[4 * CAIRN_FINGERPRINT_BYTES + 1];
    snprintf(pair, sizeof pair, "%s%s", layout->fingerprint_hex, other->fingerprint_hex);
    if (!json_object_get(compared, pair)) {
        json_t *differences = json_object_size(compared) < COMPARISONS_MAX
                                  ? layout_differences(layout, other)
                                  : json_array();
        json_object_set_new(compared, pair,
                            json_pack("{ss ss so}", "name", other->name, "fingerprint",
                                      other->fingerprint_hex, "differences", differences));
    }
    return json_incref(json_object_get(compared, pair));
}

static void write_other(FILE *out, const json_t *other)
{
    if (json_is_object(other))
        fprintf(out, "the layout %s#%.8s", field_text(other, "name"),
                field_text(other, "fingerprint"));
    else
        fputs("another layout", out);
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII;
    const json_t *differences = json_object_get(other, "differences");
    for (size_t i = 0; i < json_array_size(differences); i++) {
        const json_t *difference = json_array_get(differences, i);
        fprintf(out, ", %s%s (", i == 0 ? "which differs in " : "",
                field_text(difference, "field"));
        json_dumpf(json_object_get(difference, "here"), out, flags);
        fputs(" here, ", out);
        json_dumpf(json_object_get(difference, "there"), out, flags);
        fputs(" there)", out);
    }
}

static void write_cause(FILE *out, const struct diagnosis_snapshot *snapshot, const json_t *other)
{
    const struct diagnosis *diagnosis = &snapshot->found;
    const struct missing_object *first = &diagnosis->first;
    enum group_kind kind = snapshot->layout->groups[first->group].kind;
    char object[64];
    snprintf(object, sizeof object, "group %u's %s%s at token %u", first->group,
             kind == GROUP_RECURRENT ? "snapshot" : group_kind_name(kind),
             kind == GROUP_RECURRENT ? "" : " block", first->end_token);
    if (first->cause == MISS_NEVER_STORED && diagnosis->contradicted_token > 0)
        fprintf(out,
                "the chain contradicts the prefix tree: its hash at token %u is known at another "
                "token or after another hash. A chain has every hash from the prompt's start",
                diagnosis->contradicted_token);
    else if (first->cause == MISS_NEVER_STORED && diagnosis->start_unknown)
        fputs(
            "nothing of this prompt was ever stored, or it was stored from a different chain root "
            "(salt, hash function or PYTHONHASHSEED)",
            out);
    else if (first->cause == MISS_NEVER_STORED)
        fprintf(out, "%s was never stored", object);
    else if (first->cause == MISS_EVICTED || first->cause == MISS_DELETED)
        fprintf(out, "%s was %s", object, miss_cause_name(first->cause));
    else if (first->cause == MISS_MISSING_SHARD && first->shards > 0)
        fprintf(out, "%s is missing shard %u, and has %u of %u", object, first->absent_shard,
                first->shards, snapshot->shards_needed);
    else if (first->cause == MISS_MISSING_SHARD)
        fprintf(out, "%s was always missing a shard, and has been dropped", object);
    else if (first->cause == MISS_NO_SNAPSHOT)
        fprintf(out, "there is no snapshot to resume from after it: %s was never stored", object);
    else if (first->cause == MISS_OTHER_LAYOUT)
        fputs("the same hashes are stored only under ", out);
    else
        fputs("nothing of this prompt is known, and a different chain root is in use by ", out);
    if (first->cause == MISS_OTHER_LAYOUT || first->cause == MISS_OTHER_CHAIN_ROOT)
        write_other(out, other);
}

static json_t *describe_reason(const struct diagnosis_snapshot *snapshot, const json_t *other)
{
    const struct diagnosis *diagnosis = &snapshot->found;
    char reason[REASON_BYTES_MAX + 1] = "";
    FILE *out = fmemopen(reason, REASON_BYTES_MAX, "w");
    if (!out)
        return NULL;
    if (diagnosis->possible_tokens == 0) {
        fprintf(out, "No hit is possible: the layout has no place to resume within %u tokens",
                diagnosis->limit_tokens);
    } else if (diagnosis->hit_tokens == diagnosis->possible_tokens) {
        fprintf(out, "The hit of %u tokens is the longest that the prompt allows",
                diagnosis->hit_tokens);
    } else {
        fprintf(out, "The hit ends at token %u because ", diagnosis->hit_tokens);
        write_cause(out, snapshot, other);
    }
    fputc('.', out);
    fclose(out);
    text_make_printable(reason);
    return json_string(reason);
}

static json_t *describe_diagnosis(const struct diagnosis_snapshot *snapshot, json_t *compared)
{
    const struct diagnosis *diagnosis = &snapshot->found;
    uint64_t lost[MISS_CAUSES];
    for (enum miss_cause cause = 0; cause < MISS_CAUSES; cause++)
        lost[cause] = diagnosis->lost_tokens[cause];
    bool is_whole = diagnosis->hit_tokens == diagnosis->possible_tokens;
    json_t *other = describe_other(snapshot->layout, snapshot->other, compared);
    json_t *report = json_pack("{ss ss}", "layout", snapshot->layout->name, "fingerprint",
                               snapshot->layout->fingerprint_hex);
    report = with_count(report, "limit_tokens", diagnosis->limit_tokens);
    report = with_count(report, "possible_tokens", diagnosis->possible_tokens);
    report = with_count(report, "hit_tokens", diagnosis->hit_tokens);
    report = with_count(report, "attention_tokens", diagnosis->attention_tokens);
    report = with_text(report, "cause", is_whole ? NULL : miss_cause_name(diagnosis->first.cause));
    report = with_field(report, "reason", describe_reason(snapshot, other));
    report = with_field(report, "lost_tokens", report_losses(lost));
    report = with_field(report, "start_is_unknown", json_boolean(diagnosis->start_unknown));
    return with_field(report, "other_layout", other);
}

json_t *report_lookups(const struct store_snapshot *snapshot)
{
    json_auto_t *compared = json_object();
    json_t *list = snapshot->lookups.failed ? NULL : json_array();
    VECTOR_FOREACH (lookup, &snapshot->lookups) {
        const struct lookup_source *source = &lookup->source;
        struct slice hash = {.data = source->first_hash, .bytes = sizeof source->first_hash};
        json_t *item = describe_diagnosis(&lookup->diagnosis, compared);
        item = with_time(item, "time", source->unix_s);
        item = with_text(item, "client", source->client);
        item = with_text(item, "client_name", *source->client_name ? source->client_name : NULL);
        char request_id[sizeof source->request_id];
        memcpy(request_id, source->request_id, sizeof request_id);
        text_make_printable(request_id);
        item = with_text(item, "request_id", *request_id ? request_id : NULL);
        list = with_item(list, with_hash(item, "first_hash", hash));
    }
    return list;
}

/* A group's coverage has one character for each position at which its objects may end. */
static json_t *describe_groups(const struct explanation *explanation)
{
    static const char SIGNS[] = {[MISS_NEVER_STORED] = '.',
                                 [MISS_EVICTED] = 'e',
                                 [MISS_DELETED] = 'd',
                                 [MISS_MISSING_SHARD] = '+',
                                 [POSITION_WHOLE] = '#'};
    char *signs = malloc(explanation->states.count + 1);
    const uint8_t *state = explanation->states.items;
    json_t *list = json_array();
    VECTOR_FOREACH (explained, &explanation->groups) {
        const struct group *group = &explanation->diagnosis.layout->groups[explained->group];
        size_t count = explanation->diagnosis.found.limit_tokens / explained->step_tokens;
        for (size_t i = 0; signs && i < count; i++)
            signs[i] = SIGNS[*state++];
        json_t *item = with_count(json_object(), "group", explained->group);
        item = with_text(item, "kind", group_kind_name(group->kind));
        item = with_count(item, "shards", explained->shards_needed);
        item = with_count(item, "block_tokens", group->block_tokens);
        item = with_count(item, "step_tokens", explained->step_tokens);
        list = with_item(list, with_field(item, "coverage", json_stringn(signs, count)));
    }
    free(signs);
    return list;
}

json_t *report_explanation(const struct explanation *explanation)
{
    if (explanation->missing.failed || explanation->groups.failed || explanation->lacked_memory)
        return NULL;
    json_t *missing = json_array();
    VECTOR_FOREACH (absent, &explanation->missing) {
        json_t *item = with_count(json_object(), "group", absent->group);
        item = with_count(item, "shard", absent->shard);
        missing = with_item(missing, with_count(item, "end_token", absent->end_token));
    }
    json_auto_t *compared = json_object();
    json_t *report = describe_diagnosis(&explanation->diagnosis, compared);
    report = with_hash(report, "hit_hash", explanation->hit_hash);
    report = with_field(report, "missing", missing);
    report = with_field(report, "missing_is_cut", json_boolean(explanation->missing_is_cut));
    report = with_field(report, "groups", describe_groups(explanation));
    return with_field(report, "layout_is_known", json_boolean(explanation->layout_is_known));
}
