/*
 * A site is a cluster or a single server, as one tenant's client sees it at one moment. Its
 * servers are numbered by their slots in that view.
 */
#ifndef CAIRN_CLIENT_COPY_SITE_H
#define CAIRN_CLIENT_COPY_SITE_H

#include "client/cluster/fanout.h"
#include "client/copy/job.h"

enum server_standing {
    STANDING_GONE,    /* it is forgotten or away, so lookups do without it */
    STANDING_DOWN,    /* it does not answer, and is expected back */
    STANDING_LEAVING, /* it is draining or retired */
    STANDING_UNFIT,   /* it stays, but is too old to take copies, or its disk is failing */
    STANDING_TARGET,
};

struct site_server {
    enum server_standing standing;
    json_t *status;         /* its last reply to STATUS, or NULL */
    uint64_t asked_ns;      /* when that came, */
    uint64_t charged_bytes; /* and the job's count at that time */
    struct error error;     /* why it is no target */
};

struct site {
    struct copy_job *job;
    struct cairn_client *client;
    struct cluster_view *view; /* NULL for a single server */
    size_t count;
    struct site_server *servers;
};

/* It connects to no server yet. site_close() follows in any case. */
enum cairn_status site_connect(struct site *site, struct copy_job *job,
                               const struct copy_endpoint *endpoint);
/* Takes the latest view, and asks every server for its status. The view gains `extra`, if that is
 * not NULL and it lacks it. */
enum cairn_status site_survey(struct site *site, const struct member_record *extra);
void site_close(struct site *site);

bool site_is_cluster(const struct site *site);
size_t site_count_targets(const struct site *site);
/* Asks for the server's status again. After a failure, the server counts as down. */
enum cairn_status site_refresh(struct site *site, size_t slot);

/* Runs the function for one server, which in a cluster is admitted first. `cache` may be NULL. */
enum cairn_status site_run(struct site *site, size_t slot, struct cairn_cache *cache,
                           subrequest_fn *run, void *context);
/* Fetches one page. */
enum cairn_status site_list(struct site *site, size_t slot, struct list_args *list);
/* For json_decref(). */
enum cairn_status site_report(struct site *site, size_t slot, enum op op, json_t **report);

/* For an entry of cairn_server_layouts(). It is for cache_free(), and tells no server yet. */
enum cairn_status site_create_cache(struct site *site, const json_t *entry,
                                    struct cairn_cache **cache);

#endif
