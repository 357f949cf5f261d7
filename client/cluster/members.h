/*
 * What a client knows of its cluster. A view lists the members at one moment and never changes. A
 * member's slot is its index in a view. A call holds one view from start to end, and a view holds
 * its members.
 */
#ifndef CAIRN_CLIENT_CLUSTER_MEMBERS_H
#define CAIRN_CLIENT_CLUSTER_MEMBERS_H

#include "client/single/server_client.h"
#include "cluster/peer_list.h"
#include "cluster/placement/candidates.h"
#include "cluster/placement/hot_forks.h"
#include "cluster/roster.h"

/* Whether the client may use a member's objects (admission.h). */
struct admission {
    uint64_t boot_id; /* of the run that it is about; 0: undecided */
    uint64_t server_id;
    enum cairn_status status;
    struct error refusal;
};

struct member {
    struct member_record record; /* its id and addresses hold for the member's life */
    /* Under the cluster's mutex: */
    struct server_client *client; /* from its first use */
    struct admission admission;
    unsigned views;
    LIST_ENTRY(member) entry;
};

struct cluster_view {
    unsigned refs;     /* under the cluster's mutex */
    uint64_t revision; /* these two are the roster's */
    uint64_t newest_join;
    /* First come those with a lease, then those that are away; each by their ids. */
    size_t present_count;
    size_t count;
    /* Those that serve: the present ones, or all if none is, since then etcd is the one cut off. */
    size_t serving_count;
    struct weighted_id *weighted_ids; /* the ids and weights for placement, by slot */
    struct member **members;
};

struct cluster {
    struct backend backend;
    struct cluster_url url;
    struct thread_pool pool; /* for the subrequests of calls, which mostly wait */
    struct discovery *discovery;
    _Atomic uint64_t admitted_until_ns;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct cluster_view *view; /* NULL until the members have been learned */
    /* The latest view_extend() is held, so that its members' heartbeats go on. It may be NULL. */
    struct cluster_view *extended;
    struct peer_list known;
    struct fork_table forks;
    unsigned refreshing_count; /* calls in admissions_refresh() that compare the lists */
    LIST_HEAD(, member) members;
};

/* For a call that a cluster performs, and not for a member's part of it. */
static inline struct cluster *cluster_of(const struct call *call)
{
    return CONTAINER_OF(call->backend, struct cluster, backend);
}

bool has_scheme(const struct address *addresses, size_t count, enum scheme scheme);
bool has_nics(void);

/* In a small cluster all members are candidates anyway. */
static inline bool view_has_hot_forks(const struct cluster_view *view)
{
    return view->serving_count > SMALL_CLUSTER_MAX;
}

/* The slot of the member with the id, or the view's count. */
size_t view_find(const struct cluster_view *view, uint64_t id);
/* Makes the roster the cluster's view. False without memory. */
bool view_publish(struct cluster *cluster, const struct roster *roster);
/* Takes a copy of the view that also has this member, as away. NULL without memory. */
struct cluster_view *view_extend(struct cluster *cluster, const struct cluster_view *view,
                                 const struct member_record *record);
/* NULL if there is none yet. */
struct cluster_view *view_take(struct cluster *cluster);
void view_return(struct cluster *cluster, struct cluster_view *view);
/* Closes the members that no view holds. It must not run on one of those members' threads. */
void members_reap(struct cluster *cluster);

/* Makes the member's part of the call, and its client if it has none yet. */
enum cairn_status member_call(struct member *member, const struct call *parent, struct call *part);
/* The address that messages name the member by. */
const char *member_label(const struct member *member);
/* The top 16 bits of the ids of the member's holds, by which a release finds it. Never 0. */
static inline uint16_t member_hold_tag(const struct member *member)
{
    return (uint16_t)(member->record.id >> 48 | 1);
}

#endif
