/* The arguments of all calls on a list of objects. */
#ifndef CAIRN_CLIENT_API_BATCHES_H
#define CAIRN_CLIENT_API_BATCHES_H

#include "client/api/await.h"
#include "wire/replies.h"

struct batch_args {
    enum op op;
    struct cairn_cache *cache;
    const struct cairn_chain *chain; /* NULL: the objects are named by hash */
    struct cairn_object *objects;
    size_t count;
    struct cairn_info *infos;
    const struct cairn_block *blocks; /* NULL: the objects have segments */
    uint64_t tag;                     /* these two are the options' */
    struct cairn_origin *origins;
};

/* Checks the arguments, marks every object CAIRN_PENDING, and fills in any await. */
enum cairn_status batch_prepare(struct call *call, struct batch_args *args,
                                struct client_await *await);
/* Gives the status to the objects that are still pending. */
void batch_end(const struct batch_args *args, enum cairn_status status);
/* A digest of what makes two calls the same transfer. It reads no outputs. */
uint64_t batch_identity(const struct batch_args *args);

/* The hash of the object's key. Empty if it can have none. */
struct slice batch_hash(const struct batch_args *args, const struct cairn_object *object);

/* The batch of one request, from the object `first` on. For free(). False without memory. */
bool batch_fill_body(struct request_body *body, const struct batch_args *args, size_t first);

/* An empty batch with room for `count` entries, for free(). False without memory. */
bool batch_create(struct batch *batch, const struct batch_args *args, size_t count);
/* Adds the object, and as much of the chain as it needs. */
void batch_add(struct batch *batch, const struct batch_args *args,
               const struct cairn_object *object, uint64_t bytes);

void batch_copy_reason(struct error *reason, const struct results *results);

#endif
