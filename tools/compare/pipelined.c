/* A pipelining client. Its requests are encoded before any clock starts. */
#include "tools/compare/pipelined.h"

#include "tools/compare/stream.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* A connection has two batches under way. Their requests must fit in the socket, since a server
 * may stop reading while it writes. */
#define BATCH_VALUE_BYTES (2 * MIB)
#define BATCH_KEYS_MAX ((size_t)512)

/* One action's requests, end to end. */
struct script {
    struct writer text;
    size_t *starts; /* of each request, and of the end */
    size_t count;
    size_t batch; /* requests that are sent at once */
    struct text reply;
};

struct pipelined {
    struct contender contender;
    const struct work *work;
    uint32_t value_segments;
    struct script scripts[ACTION_LOOKUP + 1];
    unsigned lanes;
    struct stream *streams;
    enum action action;
    atomic_size_t next;
};

struct range {
    size_t first;
    size_t end;
};

static const struct cairn_segment *segments_of(const struct pipelined *client, size_t value)
{
    return &client->work->segments[value * client->value_segments];
}

static struct range send_batch(struct pipelined *client, struct stream *stream)
{
    const struct script *script = &client->scripts[client->action];
    size_t first = atomic_fetch_add(&client->next, script->batch);
    struct range range = {first, MIN(first + script->batch, script->count)};
    for (size_t i = range.first; i < range.end; i++) {
        stream_queue(stream, script->text.data + script->starts[i],
                     script->starts[i + 1] - script->starts[i]);
        if (client->action != ACTION_STORE)
            continue;
        for (uint32_t k = 0; k < client->value_segments; k++)
            stream_queue(stream, segments_of(client, i)[k].address, client->work->segment_bytes);
        stream_queue(stream, "\r\n", 2);
    }
    stream_flush(stream);
    return range;
}

static void read_batch(const struct pipelined *client, struct stream *stream, struct range range)
{
    const char *reply = client->scripts[client->action].reply.text;
    size_t reply_bytes = strlen(reply);
    bool has_values = client->action == ACTION_RESTORE;
    struct spans value = {0};
    for (size_t i = range.first; i < range.end; i++) {
        struct slice line = stream_line(stream, has_values);
        REQUIRE(line.bytes >= reply_bytes && memcmp(line.data, reply, reply_bytes) == 0,
                "%s answered \"%.*s\"", client->contender.who, (int)line.bytes, line.data);
        if (!has_values)
            continue;
        value.first = value.count = 0;
        for (uint32_t k = 0; k < client->value_segments; k++)
            spans_add(&value, segments_of(client, i)[k].address, client->work->segment_bytes);
        stream_value(stream, &value);
        stream_line(stream, true);
    }
    spans_free(&value);
}

static void run_lane(void *context, unsigned lane)
{
    struct pipelined *client = context;
    struct stream *stream = &client->streams[lane];
    for (struct range due = send_batch(client, stream); due.first < due.end;) {
        struct range next = send_batch(client, stream);
        read_batch(client, stream, due);
        due = next;
    }
}

static uint64_t perform(struct contender *contender, enum action action)
{
    struct pipelined *client = CONTAINER_OF(contender, struct pipelined, contender);
    client->action = action;
    client->next = 0;
    uint64_t start_ns = monotonic_ns();
    run_lanes(client->lanes, run_lane, client);
    return monotonic_ns() - start_ns;
}

static void close_pipelined(struct contender *contender)
{
    struct pipelined *client = CONTAINER_OF(contender, struct pipelined, contender);
    for (unsigned i = 0; i < client->lanes; i++)
        stream_close(&client->streams[i]);
    free(client->streams);
    for (size_t i = 0; i < COUNT_OF(client->scripts); i++) {
        writer_free(&client->scripts[i].text);
        free(client->scripts[i].starts);
    }
}

static void write_scripts(struct pipelined *client, const struct dialect *dialect)
{
    const struct work *work = client->work;
    size_t parts = work->segment_count / client->value_segments;
    size_t values = work->count * parts;
    uint64_t value_bytes = work->object_bytes / parts;
    struct key_text *keys = allocate(values, sizeof *keys);
    for (size_t i = 0; i < values; i++) {
        keys[i] = work_key(work, i / parts);
        size_t length = strlen(keys[i].text);
        if (parts > 1)
            snprintf(keys[i].text + length, sizeof keys[i].text - length, "@%zu", i % parts);
    }
    for (enum action action = 0; action < COUNT_OF(client->scripts); action++) {
        struct script *script = &client->scripts[action];
        /* The hit rule asks only whether a group has all its shards. */
        size_t step =
            action == ACTION_LOOKUP && dialect->counts_keys ? work->layout->groups[0].shards : 1;
        bool has_values = action == ACTION_STORE || action == ACTION_RESTORE;
        script->count = values / step;
        script->batch = MAX(1, has_values ? MIN(BATCH_VALUE_BYTES / value_bytes, BATCH_KEYS_MAX)
                                          : BATCH_KEYS_MAX / step);
        script->reply = dialect->reply_start(action, step, value_bytes);
        script->starts = allocate(script->count + 1, sizeof *script->starts);
        for (size_t i = 0; i < script->count; i++) {
            dialect->write_request(&script->text, action, &keys[i * step], step, value_bytes);
            script->starts[i + 1] = script->text.bytes;
        }
        REQUIRE(!script->text.failed, "out of memory");
    }
    free(keys);
}

static void enter_one(struct field *field, struct contender contender, const char *address,
                      const struct dialect *dialect, unsigned lanes, uint32_t value_segments)
{
    struct pipelined *client = allocate(1, sizeof *client);
    *client = (struct pipelined){contender, field->work, value_segments, .lanes = lanes,
                                 .streams = allocate(lanes, sizeof *client->streams)};
    write_scripts(client, dialect);
    for (unsigned i = 0; i < lanes; i++)
        stream_open(&client->streams[i], address);
    field_add(field, &client->contender);
}

void enter_pipelined(struct field *field, const char *who, const char *setting, const char *address,
                     const struct dialect *dialect)
{
    uint32_t segments = field->work->segment_count;
    struct contender contender = {who, .perform = perform, .close = close_pipelined};
    unsigned fewest = field->is_for_keys ? MAX(1, settings.lanes / 2) : settings.lanes;
    for (unsigned lanes = fewest; lanes <= 2 * settings.lanes; lanes *= 2) {
        contender.setting = text_of("%s, %u connections", setting, lanes);
        enter_one(field, contender, address, dialect, lanes, segments);
        contender.setting = text_of("%s, %u connections, a value a segment", setting, lanes);
        if (segments > 1)
            enter_one(field, contender, address, dialect, lanes, 1);
    }
}
