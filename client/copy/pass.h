/* One pass: it lists the sources of some routes, and copies all that they have, the best first. */
#ifndef CAIRN_CLIENT_COPY_PASS_H
#define CAIRN_CLIENT_COPY_PASS_H

#include "client/copy/item.h"

/* The caller sets the fields up to `context`. */
struct copy_pass {
    struct copy_job *job;
    bool moves_pins;
    /* May be NULL. It runs between two prefixes, and ends the pass if it fails. */
    enum cairn_status (*watch)(void *context);
    void *context;

    VECTOR(struct copy_route) routes;
    struct item_outcomes outcomes;
    struct item_outcomes pin_outcomes;
};

/* Of a server's status, or of an entry of its layouts. The bytes are rounded up to whole pages. */
struct cairn_tally reported_contents(const json_t *report);

/* `reported` stands for what the sources have, in case the time is up before it is all listed. */
void pass_begin(struct copy_pass *pass, struct cairn_tally reported);
/* Adds a route for each of the entries of cairn_server_layouts() that has objects. */
enum cairn_status pass_add_routes(struct copy_pass *pass, struct site *from, size_t source,
                                  struct site *to, const json_t *layouts);
/* It goes on after a prefix that one target has failed or refused. It fails only if no other prefix
 * would do better. */
enum cairn_status pass_run(struct copy_pass *pass);
enum cairn_status pass_flush(struct copy_pass *pass);
void pass_free(struct copy_pass *pass);

#endif
