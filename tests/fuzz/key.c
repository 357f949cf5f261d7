/* A key's text. One that parses survives a round trip. */
#include "keys/key.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    char *text = calloc(1, bytes + 1);
    struct key key;
    struct key again;
    struct error error;
    assert(text);
    if (key_parse(&key, memcpy(text, data, bytes), &error) == CAIRN_OK) {
        assert(key_parse(&again, key_format(&key).text, &error) == CAIRN_OK);
        assert(strcmp(key.name, again.name) == 0 && key.group == again.group &&
               key.shard == again.shard && key.hash_bytes == again.hash_bytes &&
               memcmp(key.hash, again.hash, key.hash_bytes) == 0);
    }
    free(text);
    return 0;
}
