/* Finds out who a connection is: its greeting, and its proof of a secret. */
#ifndef CAIRN_SERVER_NET_HANDSHAKE_H
#define CAIRN_SERVER_NET_HANDSHAKE_H

#include "server/net/channel.h"
#include "server/net/credentials.h"
#include "server/net/net_request.h"

struct handshake {
    bool is_greeted;
    unsigned ticks;
    struct nonce challenge;
    uint64_t reached_at;  /* for the reply to the greeting */
    struct caller caller; /* its role is ROLE_NONE until the handshake is over */
};

/* Names the socket's peer. */
void handshake_begin(struct handshake *handshake, int fd, bool is_local);
/* These two write the reply. After a failure the connection must be closed. */
enum cairn_status handshake_greet(struct handshake *handshake, struct request *request,
                                  const struct server_info *info, struct error *error);
/* It reads the credentials only during the handshake, and so only on the accept thread. */
enum cairn_status handshake_prove(struct handshake *handshake, struct net_request *request,
                                  const struct server_credentials *credentials,
                                  struct error *error);
/* Counts a tick. False if the handshake has taken too long. */
bool handshake_tick(struct handshake *handshake);
/* Once the channel's input has ended. It does nothing unless TLS was the reason. */
void handshake_report_tls_failure(const struct handshake *handshake, struct channel *channel);

#endif
