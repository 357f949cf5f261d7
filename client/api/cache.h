/* An open layout. All members of a cluster share the one cache. */
#ifndef CAIRN_CLIENT_API_CACHE_H
#define CAIRN_CLIENT_API_CACHE_H

#include "base/vector.h"
#include "keys/layout.h"
#include "wire/requests.h"

#include <pthread.h>
#include <sys/queue.h>

struct cairn_cache {
    struct cairn_client *client;
    struct layout *layout;
    struct cairn_shard_size *sizes;
    size_t size_count;
    LIST_ENTRY(cairn_cache) in_client; /* under the client's mutex */

    _Atomic int exact_slices_left; /* of puts: single/packed_slice.c */

    pthread_mutex_t mutex;
    VECTOR(uint64_t) opened_boot_ids; /* of the runs of servers that have been sent an OPEN */
};

struct open_args {
    const char *json;
    const struct cairn_shard_size *sizes;
    size_t size_count;
    struct cairn_cache **cache;
};

/* Checks the layout and the sizes, and tells no server. It leaves nothing to free if it fails. */
enum cairn_status cache_create(const struct open_args *open, struct cairn_cache **cache,
                               struct error *error);
void cache_free(struct cairn_cache *cache);

/* The body of an OPEN. It borrows from the cache. */
struct request_body cache_open_request(const struct cairn_cache *cache);
/* Whether that run of a server knows the layout. Both are safe on any thread. */
bool cache_is_open_at(struct cairn_cache *cache, uint64_t boot_id);
void cache_set_open_at(struct cairn_cache *cache, uint64_t boot_id, bool is_open);

#endif
