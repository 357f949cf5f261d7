/*
 * What clients have told this server about the other members of its cluster, so that a delete knows
 * of those that are absent (cluster/peer_list.h). From peers_start() on, the store thread owns it,
 * and its file is read and written by disk jobs.
 */
#ifndef CAIRN_SERVER_CLUSTER_PEERS_H
#define CAIRN_SERVER_CLUSTER_PEERS_H

#include "cluster/peer_list.h"
#include "server/config/options.h"
#include "storage/store.h"

struct peers;
struct request;

/* Reads the files, once the directory is open. peers_close() follows in any case. */
enum cairn_status peers_open(const struct options *options, uint64_t boot_id, struct peers **peers,
                             struct error *error);
/* `executor` is NULL without a disk. */
void peers_start(struct peers *peers, struct store *store, struct executor *executor);
/* In each turn of the store thread, which the store's own check of its files keeps turning. */
void peers_run(struct peers *peers);
/* Starts to write the file again, unless it is as it should be. For when the peers are idle. */
void peers_check_file(struct peers *peers);
/* Whether nothing is being written. The server must wait for that before it closes them. */
bool peers_are_idle(const struct peers *peers);
void peers_close(struct peers *peers);

/* The id of its directory, or without one of this run. It is constant, so any thread may ask. */
uint64_t peers_own_id(const struct peers *peers);
/* The server has dropped all objects, as etcd asked. So no client need have it drop them again. */
void peers_note_emptied(struct peers *peers, uint64_t forgotten_at);

/* A drain changes it, and a restart makes it MEMBER_SERVING again. Any thread may ask. */
enum member_state { MEMBER_SERVING, MEMBER_DRAINING, MEMBER_RETIRED };
enum member_state peers_own_state(const struct peers *peers);
void peers_set_own_state(struct peers *peers, enum member_state state);
const char *member_state_name(enum member_state state);

/* Whether any tenant's list has one of these servers' ids. */
bool peers_name_any(const struct peers *peers, struct slice ids);

/* Writes the reply to PEERS. */
enum cairn_status peers_describe(struct peers *peers, const char *tenant_name, bool may_record,
                                 struct writer *reply, struct error *error);

struct peer_news {
    const struct peer_list *list;
    bool is_forgetting; /* an admin's, for all tenants */
    bool confirms;
    const struct tenant *tenant;
    const char *sender;
    struct request *request;
    void (*done)(struct request *request, enum cairn_status status, const struct error *error);
};

/* After CAIRN_PENDING it calls `done` once the news is durable, unless it is cancelled first. */
enum cairn_status peers_record(struct peers *peers, const struct peer_news *news,
                               struct error *error);
void peers_cancel(struct peers *peers, const struct request *request);

#endif
