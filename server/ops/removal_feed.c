/* REMOVALS (docs/protocol.md). */
#include "base/system.h"
#include "server/ops/replies.h"

static enum cairn_status run_removals(struct store_command *command)
{
    struct removal_reading *reading = command->state;
    /* A random id is new also after a restart. It is odd, since a new reader sends 0. */
    *reading = (struct removal_reading){.new_feed_id = random_u64() | 1,
                                        .feed_id = command->body->id,
                                        .position = command->body->cursor};
    enum cairn_status status =
        store_read_removals(command->store, command->keyspace, reading, &command->error);
    write_u64(command->reply, reading->feed_id);
    write_u64(command->reply, reading->position);
    write_u8(command->reply, reading->has_lost);
    write_u8(command->reply, reading->has_more);
    write_u32(command->reply, (uint32_t)reading->removals.count);
    return status;
}

static bool has_removals(const struct request *request)
{
    return ((const struct removal_reading *)request->state)->removals.count > 0;
}

static enum cairn_status encode_removals(struct request *request, struct error *error)
{
    (void)error;
    const struct removal_reading *reading = request->state;
    VECTOR_FOREACH (removal, &reading->removals)
        write_removal(&request->reply, removal);
    return CAIRN_OK;
}

static void free_removals(void *reading)
{
    VECTOR_FREE(&((struct removal_reading *)reading)->removals);
}

const struct op_handler removals_handler = {.state_bytes = sizeof(struct removal_reading),
                                            .run = run_removals,
                                            .encode = encode_removals,
                                            .needs_encode = has_removals,
                                            .free_state = free_removals};
