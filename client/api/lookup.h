/* The arguments and the result of a lookup. */
#ifndef CAIRN_CLIENT_API_LOOKUP_H
#define CAIRN_CLIENT_API_LOOKUP_H

#include "client/api/await.h"
#include "wire/replies.h"

struct lookup_args {
    struct cairn_cache *cache;
    const struct cairn_chain *chain;
    int64_t limit_tokens;
    struct cairn_hit **hit;
};

/* Checks the arguments, and fills in any await. */
enum cairn_status lookup_prepare(struct call *call, const struct lookup_args *lookup,
                                 struct client_await *await);
uint64_t lookup_identity(const struct lookup_args *lookup);
uint32_t lookup_hold_ms(const struct cairn_options *options);
/* Those of the request. */
uint32_t lookup_flags(const struct cairn_options *options);
/* Whether the reply's runs fit the layout and the chain. */
bool lookup_reply_fits(const struct lookup_args *lookup, const struct lookup_reply *reply);
/* For a reply that fits. NULL without memory. */
struct cairn_hit *lookup_make_hit(const struct lookup_args *lookup,
                                  const struct cairn_options *options,
                                  const struct lookup_reply *reply);

#endif
