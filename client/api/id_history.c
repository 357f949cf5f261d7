/* The ids that a queue knows. */
#include "client/api/id_history.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static void record_free(struct id_record *record)
{
    free(record->message);
    free(record);
}

void id_history_init(struct id_history *history)
{
    *history = (struct id_history){0};
    TAILQ_INIT(&history->ended);
}

void id_history_clear(struct id_history *history)
{
    HASH_FREE_ALL(by_id, history->records, record_free);
}

struct id_record *id_history_find(const struct id_history *history, uint64_t id)
{
    struct id_record *record;
    HASH_FIND(by_id, history->records, &id, sizeof id, record);
    return record;
}

struct id_record *id_history_add(struct id_history *history, uint64_t id, uint64_t identity)
{
    struct id_record *record = malloc(sizeof *record);
    if (!record)
        return NULL;
    *record = (struct id_record){.id = id, .identity = identity, .status = CAIRN_PENDING};
    HASH_ADD(by_id, history->records, id, sizeof id, record);
    if (HASH_WAS_ADDED(record->by_id))
        return record;
    free(record);
    return NULL;
}

void record_end(struct id_record *record, enum cairn_status status, const char *message)
{
    assert(record->status == CAIRN_PENDING);
    record->status = status;
    record->message = *message ? strdup(message) : NULL;
}

void id_history_retire(struct id_history *history, struct id_record *record)
{
    record->call = NULL;
    TAILQ_INSERT_TAIL(&history->ended, record, entry);
    if (++history->ended_count <= ENDED_IDS_MAX)
        return;
    struct id_record *oldest = TAILQ_FIRST(&history->ended);
    TAILQ_REMOVE(&history->ended, oldest, entry);
    history->ended_count--;
    HASH_DELETE(by_id, history->records, oldest);
    record_free(oldest);
}
