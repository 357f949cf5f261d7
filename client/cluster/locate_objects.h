/* Finds out which members have a call's objects, and moves each member's share. */
#ifndef CAIRN_CLIENT_CLUSTER_LOCATE_OBJECTS_H
#define CAIRN_CLIENT_CLUSTER_LOCATE_OBJECTS_H

#include "client/cluster/fanout.h"
#include "cluster/placement/candidate_search.h"

/* A subrequest's mark for an object. */
enum { MARK_NONE, MARK_PRESENT, MARK_CHOSEN };

struct object_search {
    struct batch_args request; /* its objects are only read, and its infos are filled */
    uint32_t hold_ms;
    uint8_t *statuses; /* for each object: CAIRN_OK from any member, else a refusal or a miss */
    uint8_t *settled;  /* the objects that the next round leaves out */
    struct error reason;
    atomic_bool has_found; /* any */
    pthread_mutex_t mutex;
};

/* It will send `op` for the request's objects. False without memory; search_end() follows. */
bool search_begin(struct object_search *search, const struct batch_args *request, enum op op);
void search_end(struct object_search *search);
/* Its context is the search. It marks what the member has. */
subrequest_fn search_member;
/* Adds the members that objects are most likely on: a chain's candidates, or their keys' owners. */
void search_add_likely(const struct object_search *search, struct fanout *fanout);
/* Asks those, and then all others for what they lack. It succeeds if any member answers. */
enum cairn_status search_run(struct object_search *search, struct fanout *fanout);
/* The same in two steps, for a get with a chain. The first asks as few candidates as it can. */
void search_hit(struct object_search *search, struct fanout *fanout,
                struct candidate_search *candidates);
enum cairn_status search_rest(struct object_search *search, struct fanout *fanout);
/* Gives the objects their statuses, and the call the reason. */
void search_report(const struct object_search *search, struct call *call);

uint64_t object_key(const struct batch_args *request, const struct cairn_object *object);

/* Has the subrequest move the object, which makes it due. False without memory. */
bool subrequest_assign(struct subrequest *sub, const struct batch_args *request, size_t index);
/* Its context is the call's transfer_args. It moves the chosen objects. Those without an answer
 * stay pending. A put needs the subrequest's `probe`. */
subrequest_fn move_chosen;

#endif
