/* One object that a user has named by its key. */
#ifndef CAIRN_TOOLS_CAIRNCTL_OBJECT_H
#define CAIRN_TOOLS_CAIRNCTL_OBJECT_H

#include "tools/cairnctl/catalog.h"

#define EXAMPLE_KEY "\"$(cairnctl --json keys | jq -r '.[0].key')\""

/* A bad key is a wrong command line. */
enum cairn_status object_parse_key(struct invocation *run, const char *text, struct key *key);
/* Borrows the key's hash. */
struct cairn_object object_of_key(const struct key *key);
/* The outcome of a call on one object, given the status that the call has just returned. */
enum cairn_status object_outcome(struct invocation *run, enum cairn_status call,
                                 const struct cairn_object *object);

struct found_object {
    struct key key;
    struct shelf shelf;
    struct cairn_info info;
};

/* These two also take a key as vLLM logs it, and look for that in the selected layouts, or else in
 * those of its model. Close the shelf after a failure too. */
enum cairn_status object_resolve(struct invocation *run, const char *text, const char *selector,
                                 struct key *key, struct shelf *shelf);
enum cairn_status object_find(struct invocation *run, const char *text, const char *selector,
                              struct found_object *found);

/* What get and put print. */
enum cairn_status object_report(struct invocation *run, const struct key *key, uint64_t bytes,
                                const char *result);

#endif
