/* What the handlers of LOOKUP and SURVEY share. Store thread only. */
#ifndef CAIRN_SERVER_OPS_LOOKUPS_H
#define CAIRN_SERVER_OPS_LOOKUPS_H

#include "server/store/command.h"

/* `known_prefix` is filled in only for a survey. */
typedef void lookup_reply_fn(struct store_command *command, struct lookup *lookup,
                             const struct known_prefix *known_prefix);

struct pending_lookup {
    struct lookup_waiter waiter;
    struct request *request;
    lookup_reply_fn *reply;
    struct event_digests *digests; /* that a recording leaves to the codec thread */
};

/* A long chain gives CAIRN_PENDING, and the session's later requests wait for its answer. */
enum cairn_status lookups_run(struct store_command *command, bool is_survey,
                              lookup_reply_fn *reply);
void lookups_cancel(struct store_command *command);
void lookups_free(void *state);

#define LOOKUP_STEPS                                                                               \
    .state_bytes = sizeof(struct pending_lookup), .uses_layout = true, .cancel = lookups_cancel,   \
    .free_state = lookups_free

#endif
