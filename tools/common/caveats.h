/*
 * What a result does not cover: the members of a cluster that it lacks, and the servers that a
 * proxy may hide. Each is said once on standard error, and is a field of a result that is a JSON
 * object (docs/cairnctl.md).
 */
#ifndef CAIRN_TOOLS_COMMON_CAVEATS_H
#define CAIRN_TOOLS_COMMON_CAVEATS_H

#include "base/json.h"

/* It starts as zeros. */
struct caveats {
    char *missing_text; /* the place for the option `missing_members` */
    json_t *fields;     /* that the result will get */
    json_t *told;       /* the keys of what standard error has had */
};

/* Takes over `missing_text`. */
void caveats_note_missing(struct caveats *caveats, bool as_json);
/* After a delete, purge, pin or unpin, or its dry run: notes the servers that are behind a proxy.
 */
void caveats_note_proxies(struct caveats *caveats, struct cairn_client *client, bool as_json);
/* For a result to which the earlier calls contribute nothing. */
void caveats_forget_missing(struct caveats *caveats);
/* Takes over the result, which may be any value or NULL, and gives it back with the fields. */
json_t *with_caveats(json_t *result, const struct caveats *caveats);
void caveats_free(struct caveats *caveats);

#endif
