/* One call's work on several members at once. A subrequest is its part on one of them. */
#ifndef CAIRN_CLIENT_CLUSTER_FANOUT_H
#define CAIRN_CLIENT_CLUSTER_FANOUT_H

#include "client/cluster/members.h"

enum admission_state { ADMISSION_PASSED, ADMISSION_UNDECIDED, ADMISSION_REFUSED };

struct subrequest {
    size_t slot; /* in the view */
    struct member *member;
    struct cairn_cache *cache; /* the fanout's */
    bool is_due;               /* it takes part in the next run */
    enum cairn_status status;  /* of its last run */
    bool found_nobody;         /* it failed because the server does not run */
    enum admission_state admission;
    struct peers_answer *peers; /* a comparison's (peers.h) */
    /* Freed with the fanout: */
    struct probe_answer *probe; /* probe_chain.h */
    uint8_t *marks;             /* one for each object of the call (locate_objects.h) */
    json_t *report;
    struct error error;
};

struct fanout {
    struct call *call;
    struct cairn_cache *cache; /* may be NULL */
    struct cluster_view *view;
    size_t count;
    struct subrequest *subs;
};

/* `call` is the member's part of the call. It runs beside the other subrequests. */
typedef enum cairn_status subrequest_fn(struct call *call, struct subrequest *sub, void *context);

/* How long a round waits for slow members. It never waits for a frozen one. A subrequest that it
 * gives up on ends as CAIRN_UNAVAILABLE. */
enum patience {
    PATIENCE_FULL,
    PATIENCE_HALF,  /* once one member has answered, the others have half of the call's time */
    PATIENCE_BRIEF, /* the same, and a second of silence is enough: somebody waits for a hit */
    PATIENCE_POST,  /* like that, for subrequests that wait for no answer, and so need no threads */
};

/* Fails in a cluster without members. fanout_end() follows in any case. */
enum cairn_status fanout_begin(struct fanout *fanout, struct call *call, struct cairn_cache *cache);
/* The same without a cache, on the given view. NULL takes the latest. */
enum cairn_status fanout_begin_on(struct fanout *fanout, struct call *call,
                                  struct cluster_view *view);
void fanout_end(struct fanout *fanout);

/* Gives the view one more member, which moves the subrequests. False without memory. */
bool fanout_extend_view(struct fanout *fanout, const struct member_record *record);
/* A new subrequest is due. One that was there stays as it is. */
struct subrequest *fanout_add(struct fanout *fanout, size_t slot);
/* Adds the first `count` members of the view. */
void fanout_add_first(struct fanout *fanout, size_t count);
void fanout_add_all(struct fanout *fanout, const struct candidates *candidates);

/* Runs the subrequests that are due, which then no longer are. What reads or puts objects goes
 * through run_admitted() instead (admission.h). */
void fanout_run(struct fanout *fanout, enum patience patience, subrequest_fn *run, void *context);
/* With `checks_admission`, a subrequest fails if its member is not admitted, and says why. */
void fanout_run_round(struct fanout *fanout, enum patience patience, bool checks_admission,
                      subrequest_fn *run, void *context);

/* CAIRN_OK if any subrequest's status is, or all are. Otherwise the most telling failure. */
enum cairn_status fanout_any(const struct fanout *fanout);
enum cairn_status fanout_all(const struct fanout *fanout);

static inline bool status_is_absence(enum cairn_status status)
{
    return status == CAIRN_UNAVAILABLE || status == CAIRN_TIMEOUT;
}

#define FOR_EACH_SUBREQUEST(sub, fanout)                                                           \
    for (struct subrequest * (sub) = (fanout)->subs; (sub) < (fanout)->subs + (fanout)->count;     \
         (sub)++)

#endif
