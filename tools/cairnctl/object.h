/* One object that a user has named by its key. */
#ifndef CAIRN_TOOLS_CAIRNCTL_OBJECT_H
#define CAIRN_TOOLS_CAIRNCTL_OBJECT_H

#include "tools/cairnctl/catalog.h"

#define EXAMPLE_KEY "\"$(cairnctl --json keys | jq -r '.[0].key')\""

/* A bad key is a wrong command line. */
enum cairn_status object_parse_key(struct invocation *run, const char *text, struct key *key);

struct found_object {
    struct key key;
    struct layout_reader reader;
    struct cairn_info info;
    uint64_t tag;
};

/* These two also take a key as vLLM logs it, and look for that in the selected layouts, or else in
 * those of its model. Close the reader after a failure too. */
enum cairn_status object_resolve(struct invocation *run, const char *text, const char *selector,
                                 struct key *key, struct layout_reader *reader);
enum cairn_status object_find(struct invocation *run, const char *text, const char *selector,
                              struct found_object *found);

/* What get and put print. */
enum cairn_status object_report(struct invocation *run, const struct key *key, uint64_t bytes,
                                const char *result);

#endif
