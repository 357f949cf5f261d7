/* Turns two reports of totals into rates and percentiles. */
#include "tools/cairnctl/top_sample.h"

#include "base/clock.h"
#include "base/json.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <string.h>

/* The same part of two reports. Where `before` is NULL, all was 0. */
struct report_change {
    json_t *before;
    json_t *after;
    double seconds;
};

static struct report_change within(struct report_change change, const char *name)
{
    return (struct report_change){.before = json_object_get(change.before, name),
                                  .after = json_object_get(change.after, name),
                                  .seconds = change.seconds};
}

static double rise(struct report_change change, const char *name)
{
    return (double)field_count(change.after, name) - (double)field_count(change.before, name);
}

static json_t *ratio(double part, double whole)
{
    return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *rate(struct report_change change, const char *name)
{
    return ratio(rise(change, name), change.seconds);
}

static json_t *describe_rates(struct report_change counters)
{
    json_t *rates = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (counters.after, name, value)
        rates = with_field(rates, name, rate(counters, name));
    return rates;
}

static double item(const json_t *array, size_t index)
{
    return json_number_value(json_array_get(array, index));
}

static double in_bucket(struct report_change counts, size_t bucket)
{
    return item(counts.after, bucket) - item(counts.before, bucket);
}

/* Takes the requests to be spread evenly within a bucket, as Prometheus does. */
static json_t *percentile_ms(struct report_change counts, const json_t *bounds_ns, double rank)
{
    double lower_ns = 0;
    for (size_t i = 0; rank > 0 && i < json_array_size(bounds_ns); i++) {
        double count = in_bucket(counts, i);
        double upper_ns = item(bounds_ns, i);
        if (rank <= count)
            return json_real((lower_ns + (upper_ns - lower_ns) * rank / count) / NS_PER_MS);
        rank -= count;
        lower_ns = upper_ns;
    }
    return rank > 0 ? json_real(lower_ns / NS_PER_MS) : json_null();
}

static json_t *describe_latency(struct report_change histogram, const json_t *bounds_ns)
{
    struct report_change counts = within(histogram, "counts");
    double total = 0;
    for (size_t i = 0; i < json_array_size(counts.after); i++)
        total += in_bucket(counts, i);
    return json_pack("{so so so so so}", "per_s", ratio(total, histogram.seconds), "mean_ms",
                     ratio(rise(histogram, "sum_ns") / NS_PER_MS, total), "p50_ms",
                     percentile_ms(counts, bounds_ns, 0.5 * total), "p90_ms",
                     percentile_ms(counts, bounds_ns, 0.9 * total), "p99_ms",
                     percentile_ms(counts, bounds_ns, 0.99 * total));
}

static json_t *describe_requests(struct report_change report)
{
    struct report_change latencies = within(report, "latencies");
    const json_t *bounds_ns = json_object_get(report.after, "latency_bounds_ns");
    json_t *requests = json_object();
    const char *op;
    json_t *value;
    json_object_foreach (latencies.after, op, value)
        requests = with_field(requests, op, describe_latency(within(latencies, op), bounds_ns));
    return requests;
}

static json_t *describe_tiers(json_t *report)
{
    if (!json_object_get(report, "ram_bytes"))
        return json_null();
    return json_pack("{s{sO sO} s{sO sO sO}}", "ram", "bytes", json_object_get(report, "ram_bytes"),
                     "limit_bytes", json_object_get(report, "ram_limit_bytes"), "disk", "bytes",
                     json_object_get(report, "disk_bytes"), "limit_bytes",
                     json_object_get(report, "disk_limit_bytes"), "unwritten_objects",
                     json_object_get(report, "unwritten_objects"));
}

static json_t *find_client(const json_t *clients, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(clients); i++) {
        json_t *client = json_array_get(clients, i);
        if (field_count(client, "since_ns") == field_count(wanted, "since_ns") &&
            strcmp(field_text(client, "peer"), field_text(wanted, "peer")) == 0)
            return client;
    }
    return NULL;
}

static json_t *describe_client(struct report_change report, json_t *client)
{
    struct report_change change = {
        .before = find_client(json_object_get(report.before, "clients"), client),
        .after = client,
        .seconds = report.seconds};
    /* It was there, but beyond the end of the list, so its rates are unknown. */
    if (!change.before && field_count(client, "since_ns") < field_count(report.before, "uptime_ns"))
        change.seconds = 0;
    return json_pack("{ss ss ss sI so so so}", "peer", field_text(client, "peer"), "name",
                     field_text(client, "name"), "tenant", field_text(client, "tenant"),
                     "connections", (json_int_t)field_count(client, "connections"),
                     "requests_per_s", rate(change, "requests"), "get_bytes_per_s",
                     rate(change, "get_bytes"), "put_bytes_per_s", rate(change, "put_bytes"));
}

static double load_of(const json_t *client)
{
    return json_number_value(json_object_get(client, "get_bytes_per_s")) +
           json_number_value(json_object_get(client, "put_bytes_per_s")) +
           json_number_value(json_object_get(client, "requests_per_s"));
}

/* The busiest first. */
static json_t *describe_clients(struct report_change report)
{
    const json_t *all = json_object_get(report.after, "clients");
    json_t *sorted = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *client = describe_client(report, json_array_get(all, i));
        size_t place = json_array_size(sorted);
        while (place > 0 && load_of(json_array_get(sorted, place - 1)) < load_of(client))
            place--;
        json_array_insert_new(sorted, place, client);
    }
    return sorted;
}

static json_t *describe_hit_rates(struct report_change counters)
{
    struct report_change ever = {.before = NULL, .after = counters.after};
    return json_pack(
        "{so so so}", "tokens",
        ratio(rise(counters, "hit_tokens"), rise(counters, "lookup_tokens")), "objects",
        ratio(rise(counters, "gets"), rise(counters, "gets") + rise(counters, "get_misses")),
        "tokens_since_start", ratio(rise(ever, "hit_tokens"), rise(ever, "lookup_tokens")));
}

json_t *top_sample_between(json_t *before, json_t *after)
{
    bool has_restarted = strcmp(field_text(before, "boot_id"), field_text(after, "boot_id")) != 0;
    struct report_change report = {.before = has_restarted ? NULL : before, .after = after};
    report.seconds = rise(report, "uptime_ns") / NS_PER_S;
    struct report_change counters = within(report, "counters");
    json_t *sample = with_time(json_object(), "time", (uint64_t)time(NULL));
    sample = with_field(sample, "interval_s", json_real(report.seconds));
    sample = with_count(sample, "uptime_s", field_count(after, "uptime_s"));
    sample = with_text(sample, "scope", field_text(after, "scope"));
    sample = with_field(sample, "tenant", json_incref(json_object_get(after, "tenant")));
    sample = with_text(sample, "disk", field_text(after, "disk"));
    sample = with_field(sample, "hit_rate", describe_hit_rates(counters));
    sample = with_field(sample, "per_s", describe_rates(counters));
    sample = with_field(sample, "requests", describe_requests(report));
    sample = with_field(sample, "tiers", describe_tiers(after));
    sample = with_count(sample, "client_count", field_count(after, "client_count"));
    return with_field(sample, "clients", describe_clients(report));
}
