/* A key as vLLM logs it: [PREFIX@]MODEL@tp_rank:T@pcpP@dcpD@pp_rank:R@group:G@HEX. */
#ifndef CAIRN_TOOLS_CAIRNCTL_VLLM_KEY_H
#define CAIRN_TOOLS_CAIRNCTL_VLLM_KEY_H

#include "keys/key.h"

#include <jansson.h>

struct vllm_key {
    struct key key; /* without fingerprint and shard; its name is the model's */
    uint32_t tp_rank;
    uint32_t pp_rank;
};

bool is_vllm_key(const char *text);
/* Quotes and brackets around it, as in a logged list, are skipped. */
enum cairn_status vllm_key_parse(struct vllm_key *key, const char *text, struct error *error);
/* Its key in a layout, which is given as an entry of the catalog too. */
struct key vllm_key_in(const struct vllm_key *key, const struct layout *layout,
                       const json_t *entry);

#endif
