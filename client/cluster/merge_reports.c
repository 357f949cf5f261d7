/* Adds the members' reports up to the cluster's. */
#include "client/cluster/merge_reports.h"

#include "base/macros.h"
#include "base/xxh3.h"

#include <stdbool.h>
#include <string.h>

enum rule { RULE_SUM, RULE_SAME, RULE_LEAST, RULE_MOST, RULE_JOIN, RULE_DIGEST };

/* The fields for which a sum would mean nothing. */
static const struct {
    const char *name;
    enum rule rule;
} RULES[] = {
    {"layout", RULE_SAME},    {"sizes", RULE_SAME},
    {"group", RULE_SAME},     {"latency_bounds_ns", RULE_SAME},
    {"uptime_s", RULE_LEAST}, {"uptime_ns", RULE_LEAST},
    {"layouts", RULE_MOST},   {"listen", RULE_JOIN},
    {"clients", RULE_JOIN},   {"stalled_clients", RULE_JOIN},
    {"boot_id", RULE_DIGEST},
};

static enum rule rule_for(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        if (strcmp(RULES[i].name, name) == 0)
            return RULES[i].rule;
    }
    return RULE_SUM;
}

static json_t *sum_integers(json_int_t a, json_int_t b, enum rule rule)
{
    if (rule == RULE_LEAST || rule == RULE_MOST)
        return json_integer(rule == RULE_LEAST ? MIN(a, b) : MAX(a, b));
    return json_integer(rule == RULE_SAME ? a : (json_int_t)((uint64_t)a + (uint64_t)b));
}

/* A digest changes when any member's text does. One failing disk is not hidden by the others. */
static json_t *sum_texts(const char *a, const char *b, enum rule rule)
{
    if (rule == RULE_DIGEST)
        return json_sprintf("%016llx", (unsigned long long)XXH3_64bits_withSeed(
                                           a, strlen(a), XXH3_64bits(b, strlen(b))));
    if (strcmp(a, "failing") == 0 || strcmp(b, "failing") == 0)
        return json_string("failing");
    return json_string(strcmp(a, b) == 0 ? a : "mixed");
}

/* Changes a container in place, and returns a new reference. Jansson bounds the depth. */
static json_t *sum_values(json_t *sum, json_t *more, enum rule rule)
{
    if (json_is_integer(sum) && json_is_integer(more))
        return sum_integers(json_integer_value(sum), json_integer_value(more), rule);
    if (json_is_string(sum) && json_is_string(more))
        return sum_texts(json_string_value(sum), json_string_value(more), rule);
    if (json_is_boolean(sum))
        return json_boolean(json_is_true(sum) && json_is_true(more));
    /* A size that one member knows is known; a quota that one lacks is no limit. */
    if (json_is_null(sum) || json_is_null(more))
        return rule == RULE_SAME ? json_incref(json_is_null(sum) ? more : sum) : json_null();
    if (json_is_object(sum) && rule != RULE_SAME)
        sum_objects(sum, more);
    if (rule == RULE_JOIN)
        json_array_extend(sum, more);
    for (size_t i = 0; rule != RULE_JOIN && i < MIN(json_array_size(sum), json_array_size(more));
         i++)
        json_array_set_new(sum, i,
                           sum_values(json_array_get(sum, i), json_array_get(more, i), rule));
    return json_incref(sum);
}

void sum_objects(json_t *sum, json_t *more)
{
    const char *name;
    json_t *value;
    json_object_foreach (more, name, value) {
        json_t *before = json_object_get(sum, name);
        json_object_set_new(
            sum, name, before ? sum_values(before, value, rule_for(name)) : json_incref(value));
    }
}

void sum_items_by(json_t *sum, json_t *more, const char *field)
{
    json_t *by_field = json_object();
    for (size_t i = 0; i < json_array_size(sum); i++) {
        json_t *item = json_array_get(sum, i);
        json_object_set(by_field, json_string_value(json_object_get(item, field)), item);
    }
    for (size_t i = 0; i < json_array_size(more); i++) {
        json_t *item = json_array_get(more, i);
        json_t *known = json_object_get(by_field, json_string_value(json_object_get(item, field)));
        if (known)
            sum_objects(known, item);
        else
            json_array_append(sum, item);
    }
    json_decref(by_field);
}
