cairn-server(8) "Cairn" "Cairn Manual"

# NAME

cairn-server - serve the KV cache of hybrid Mamba/attention models

# SYNOPSIS

*cairn-server* [*--listen* _ADDRESS_]... *--ram* _SIZE_ [*--dir* _DIR_ *--disk* _SIZE_]

*cairn-server* *--config* _FILE_ [*--check-config*]

# DESCRIPTION

An inference engine stores what it computed for a prompt. Later that engine or
another one loads the longest stored prefix from which its model can resume. The
server keeps the objects in RAM and, with *--dir*, on a disk. It stays in the
foreground, logs to standard error, and accepts connections once it has
recovered, which it also tells systemd.

A flag such as *--log-level* overrides the variable *CAIRN_SERVER_LOG_LEVEL*,
which overrides the line *log-level* of *cairn.conf*(5).

# OPTIONS

@OPTIONS@

# SIGNALS

*SIGTERM*, *SIGINT*
	Write all objects to the disk, and stop.

*SIGHUP*
	Read the auth file, the TLS certificate, the metrics token and the log level
	again.

# EXIT STATUS

0 after a clean stop, 1 for a failure, and 2 for a wrong option.

# FILES

These are the paths of the Debian package, whose unit is *cairn.service*.

_/etc/cairn/cairn.conf_
	The options

_/var/lib/cairn_
	The disk tier

_/run/cairn/socket_
	The socket, for members of the group cairn

_/usr/share/doc/cairn/docs/operating.md_
	Sizing, upgrading and troubleshooting

_/usr/share/doc/cairn/docs/concepts.md_
	The terms, and what Cairn promises

# SEE ALSO

*cairnctl*(1), *cairn-bench*(1), *libcairn*(3), *cairn.conf*(5)
