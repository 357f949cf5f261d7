/* One object that a user has named by its key. */
#include "tools/cairnctl/object.h"

enum cairn_status object_parse_key(struct invocation *run, const char *text, struct key *key)
{
    enum cairn_status status = key_parse(key, text, &run->error);
    run->misused = status != CAIRN_OK;
    return status;
}

struct cairn_object object_of_key(const struct key *key)
{
    return (struct cairn_object){
        .group = key->group, .shard = key->shard, .hash = key->hash, .hash_bytes = key->hash_bytes};
}

enum cairn_status object_outcome(struct invocation *run, enum cairn_status call,
                                 const struct cairn_object *object)
{
    if (call != CAIRN_OK)
        return cli_check(run, call);
    return object->status == CAIRN_OK ? CAIRN_OK : cli_refusal(run, object);
}

enum cairn_status object_find(struct invocation *run, const char *text, struct found_object *found)
{
    enum cairn_status status = object_parse_key(run, text, &found->key);
    if (status == CAIRN_OK)
        status = catalog_open_key(run, &found->key, &found->cache);
    if (status != CAIRN_OK)
        return status;
    struct cairn_object object = object_of_key(&found->key);
    status = cairn_stat(found->cache, NULL, &object, 1, &found->info, NULL);
    return object_outcome(run, status, &object);
}

enum cairn_status object_report(struct invocation *run, const struct key *key, uint64_t bytes,
                                const char *result)
{
    struct key_text text = key_format(key);
    return output_record(run, json_pack("{ss sI ss}", "key", text.text, "bytes", (json_int_t)bytes,
                                        "result", result));
}
