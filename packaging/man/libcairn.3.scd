libcairn(3) "Cairn" "Cairn Manual"

# NAME

libcairn - the client library of the Cairn KV-cache store

# SYNOPSIS

```
#include <cairn.h>

cc example.c $(pkg-config --cflags --libs cairn)
```

With CMake, use *find_package(cairn)* and link *cairn::cairn*.

# DESCRIPTION

A program connects, opens its model's layout, and hashes a prompt into a chain.
It then looks up the longest prefix from which the model can resume, gets that
hit's objects, and puts the ones that it computes.

Every function may be called from any thread, and one that fails leaves its
reason in *cairn_last_error*(). Those that take options have a deadline. They
block, unless the options name a queue: they then return CAIRN_PENDING and later
deliver one completion, and all that their other arguments point to must stay
valid until then. Once a call has ended, nothing touches its buffers, which may
lie in host memory or on a CUDA device.

_/usr/share/doc/cairn/docs/c-api.md_ has a whole example.

# INTERFACE

@HEADER@

# ENVIRONMENT

*CAIRN_SERVER*
	The server's address, if the program names none. Without both, the client
	takes the default socket of a server of its user, of root or of cairn.service.

*CAIRN_SECRET_FILE*, *CAIRN_SECRET*
	A file with the secret, or else the secret itself. The file is read again
	for each new connection.

*CAIRN_CLIENT_NAME*
	The client's name in the server's reports and log, in place of PROGRAM@HOST

*CAIRN_TLS_CA_FILE*
	The authorities to trust for tls://, in place of the system's

*CAIRN_ETCD_CA_FILE*, *CAIRN_ETCD_CERT_FILE*, *CAIRN_ETCD_KEY_FILE*
	For a cluster at etcds://: the authorities, a client certificate and its key

*CAIRN_ETCD_USER*, *CAIRN_ETCD_PASSWORD_FILE*, *CAIRN_ETCD_PASSWORD*
	etcd's user, and a file with the password or else the password itself

# SEE ALSO

*cairnctl*(1), *cairn-server*(8)
