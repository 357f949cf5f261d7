/* Finds the member that an operator has named, and changes its state. */
#include "client/copy/leaver.h"

#include "base/endpoint.h"
#include "client/cluster/absences.h"
#include "client/single/rpc.h"

/* An address matches whatever its scheme is, as in placement. */
static bool is_same_place(const struct member_record *named, const char *address)
{
    const char *location = strchr(address, ':');
    return named->address_count > 0 && location &&
           strcmp(location, strchr(named->addresses->text, ':')) == 0;
}

/* Members on other hosts may advertise the same text, so only the server there can say who it is.
 */
static bool is_host_local(const struct address *address)
{
    struct endpoint endpoint;
    return address->scheme == SCHEME_UNIX || strcmp(address->name, "localhost") == 0 ||
           (endpoint_parse(&endpoint, address->name) && endpoint_is_loopback(&endpoint));
}

static struct subrequest *find_named(const struct comparison *comparison,
                                     const struct member_record *named)
{
    struct subrequest *absent = NULL;
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        const struct member_record *record = &sub->member->record;
        bool is_named =
            record->id == named->id || (answer_of_member(sub) && sub->peers->id == named->id);
        for (size_t i = 0; i < record->address_count; i++)
            is_named |= !is_host_local(&record->addresses[i]) &&
                        is_same_place(named, record->addresses[i].text);
        if (is_named && answer_of_member(sub))
            return sub;
        absent = is_named ? sub : absent;
    }
    return absent;
}

/* An address gives the record that a list with only that address would have. */
static enum cairn_status parse_name(struct site *site, const char *text,
                                    struct member_record *named)
{
    struct error *error = site->job->error;
    struct address address;
    struct roster roster;
    *named = (struct member_record){0};
    if (member_id_parse(text, &named->id))
        return CAIRN_OK;
    if (address_parse(&address, text, error) != CAIRN_OK) {
        error_prefix(error, "give a member's address, or its %d hex digits", MEMBER_ID_DIGITS);
        return CAIRN_INVALID;
    }
    enum cairn_status status =
        roster_from_list(&(struct cluster_url){.count = 1, .addresses = &address}, &roster, error);
    if (status == CAIRN_OK)
        *named = *roster.records;
    named->is_away = named->is_unnamed = true;
    free(roster.records);
    return status;
}

/* The address may be another one of a member, such as its socket. Or DNS may have dropped it, as
 * Kubernetes does with a pod that is about to stop. */
static enum cairn_status ask_unlisted(struct comparison *comparison,
                                      const struct member_record *named, struct subrequest **found)
{
    struct fanout *fanout = &comparison->fanout;
    if (named->addresses->scheme == SCHEME_TLS && !fanout->call->backend->context->credentials.tls)
        return FAIL(&fanout->call->error, CAIRN_INVALID, "the cluster's address has no TLS");
    size_t slot = fanout->view->count;
    if (!fanout_extend_view(fanout, named))
        return FAIL_NO_MEMORY(&fanout->call->error);
    struct subrequest *sub = fanout_add(fanout, slot);
    enum cairn_status status = comparison_ask(comparison, PATIENCE_HALF);
    struct subrequest *same =
        sub->status == CAIRN_OK ? comparison_find_server(comparison, sub->peers->id) : NULL;
    *found = same ? same : sub;
    return status;
}

static bool was_forgotten(const struct comparison *comparison, const struct member_record *named)
{
    bool is_forgotten = false;
    FOR_EACH_PEER (peer, &comparison->known) {
        if (peer->id != named->id && peer->placement_id != named->id &&
            !is_same_place(named, peer->address))
            continue;
        if (peer_is_needed(peer))
            return false;
        is_forgotten |= peer_is_forgotten(peer);
    }
    return is_forgotten;
}

static void add_witnesses(struct leaver *leaver, const struct comparison *comparison)
{
    FOR_EACH_SUBREQUEST (sub, &comparison->fanout) {
        if (answer_of_member(sub) && leaver->witness_count < COUNT_OF(leaver->witness_ids))
            leaver->witness_ids[leaver->witness_count++] = sub->peers->id;
    }
}

static enum cairn_status identify(struct leaver *leaver, struct comparison *comparison,
                                  const struct member_record *named, const char *text)
{
    struct error *error = &comparison->fanout.call->error;
    struct subrequest *sub = find_named(comparison, named);
    enum cairn_status status =
        !sub && named->address_count > 0 ? ask_unlisted(comparison, named, &sub) : CAIRN_OK;
    if (status != CAIRN_OK)
        return status;
    if (sub && sub->status == CAIRN_OK) {
        leaver->record = sub->member->record;
        leaver->is_retired = sub->peers->flags & PEERS_REPLY_IS_RETIRED;
        if (!answer_of_member(sub))
            add_witnesses(leaver, comparison);
        return CAIRN_OK;
    }
    if (sub && !status_is_absence(sub->status)) {
        *error = sub->error;
        return sub->status;
    }
    if ((leaver->is_retired = was_forgotten(comparison, named)))
        return CAIRN_OK;
    if (sub)
        return FAIL(error, CAIRN_UNAVAILABLE,
                    "%s; start it, or give it up with cairnctl members --forget", sub->error.text);
    status = fanout_any(&comparison->fanout);
    return status != CAIRN_OK
               ? status
               : FAIL(error, CAIRN_INVALID, "%s is not a member; see cairnctl members", text);
}

enum cairn_status leaver_find(struct leaver *leaver, struct site *site, const char *text)
{
    struct member_record named;
    *leaver = (struct leaver){0};
    if (!site_is_cluster(site))
        return FAIL(site->job->error, CAIRN_INVALID,
                    "the address is that of one server; give the cluster's, in --server or "
                    "CAIRN_SERVER");
    enum cairn_status status = parse_name(site, text, &named);
    if (status != CAIRN_OK)
        return status;
    struct call call = job_call(site->job, site->client);
    struct comparison comparison;
    if ((status = comparison_begin(&comparison, &call, NULL)) == CAIRN_OK &&
        (status = comparison_ask_all(&comparison, PATIENCE_HALF)) == CAIRN_OK)
        status = identify(leaver, &comparison, &named, text);
    comparison.known.count = 0; /* the server may be of another cluster, so none is to hear of it */
    comparison_end(&comparison);
    return job_end_call(site->job, &call, status);
}

/* NULL without memory. */
static struct subrequest *add_leaver(struct fanout *fanout, const struct leaver *leaver)
{
    struct member_record away = leaver->record;
    size_t slot = view_find(fanout->view, away.id);
    away.is_away = true;
    return slot < fanout->view->count || fanout_extend_view(fanout, &away)
               ? fanout_add(fanout, slot)
               : NULL;
}

static enum cairn_status send_state(struct call *call, struct subrequest *sub, void *body)
{
    (void)sub;
    enum cairn_status status = rpc_call(call, NULL, OP_DRAIN, body);
    if (status == CAIRN_DENIED)
        error_prefix(&call->error, "a drain needs a secret that sees every tenant's objects");
    return status == CAIRN_UNSUPPORTED
               ? FAIL(&call->error, status,
                      "it is too old to be drained; cairnctl copy can take its layouts")
               : status;
}

enum cairn_status leaver_change_state(const struct leaver *leaver, struct site *site,
                                      uint32_t flags)
{
    struct call call = job_call(site->job, site->client);
    struct request_body body = {
        .flags = flags,
        .member_ids = {(const uint8_t *)leaver->witness_ids,
                       leaver->witness_count * sizeof *leaver->witness_ids}};
    struct fanout fanout;
    enum cairn_status status = fanout_begin_on(&fanout, &call, NULL);
    if (status == CAIRN_OK && !add_leaver(&fanout, leaver))
        status = FAIL_NO_MEMORY(&call.error);
    if (status == CAIRN_OK) {
        fanout_run(&fanout, PATIENCE_FULL, send_state, &body);
        status = fanout_all(&fanout);
    }
    fanout_end(&fanout);
    return job_end_call(site->job, &call, status);
}

static enum cairn_status announce(const struct leaver *leaver, struct comparison *comparison)
{
    struct fanout *fanout = &comparison->fanout;
    if (!add_leaver(fanout, leaver))
        return FAIL_NO_MEMORY(&fanout->call->error);
    comparison->named_count = fanout->view->count;
    enum cairn_status status = comparison_ask_all(comparison, PATIENCE_BRIEF);
    if (status != CAIRN_OK)
        return status;
    const struct subrequest *sub = comparison_find_member(comparison, leaver->record.id);
    const struct peers_answer *answer = answer_of_member(sub);
    const struct peer *peer = answer ? peer_list_find(&comparison->known, answer->id) : NULL;
    if (!peer || !(answer->flags & PEERS_REPLY_IS_RETIRED))
        return FAIL(&fanout->call->error, CAIRN_UNAVAILABLE, "it has stopped");
    struct peer mark = *peer;
    peer_forget(&mark);
    return absences_announce(comparison, &(struct peer_list){.count = 1, .peers = &mark}, false);
}

enum cairn_status leaver_announce_retirement(const struct leaver *leaver, struct site *site)
{
    struct call call = job_call(site->job, site->client);
    struct comparison comparison;
    enum cairn_status status = comparison_begin(&comparison, &call, NULL);
    if (status == CAIRN_OK)
        status = announce(leaver, &comparison);
    comparison_end(&comparison);
    return job_end_call(site->job, &call, status);
}
