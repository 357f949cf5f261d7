cairnctl(1) "Cairn" "Cairn Manual"

# NAME

cairnctl - show and change what a Cairn server stores

# SYNOPSIS

*cairnctl* [_OPTION_]... _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

Each command prints aligned text, or JSON with *--json*. The file - is standard
input or output. A key is written as NAME#FINGERPRINT@shard:S@group:G@HEX.

# OPTIONS

These may come before or after the command.

@OPTIONS@

# COMMANDS

@COMMANDS@

# ENVIRONMENT

The address, the secret and the TLS authorities come from the variables of
*libcairn*(3).

# EXIT STATUS

0 for success, 1 for a failure, and 2 for a wrong command line.

# SEE ALSO

*cairn-bench*(1), *libcairn*(3), *cairn-server*(8)
