cairn-bench(1) "Cairn" "Cairn Manual"

# NAME

cairn-bench - use a Cairn server as an engine would, and measure

# SYNOPSIS

*cairn-bench* [_OPTION_]... _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

An object's bytes follow from its key, so every byte that is loaded is checked.
The objects stay in the server and evict others, so give the benchmark a server
of its own. _/usr/share/cairn/layouts_ has the layouts of real models.

# OPTIONS

These may come before or after the command.

@OPTIONS@

# COMMANDS

@COMMANDS@

# ENVIRONMENT

The address, the secret and the TLS authorities come from the variables of
*libcairn*(3).

# EXIT STATUS

0 for success, 1 for a failure or a wrong byte, and 2 for a wrong command line.

# SEE ALSO

*cairnctl*(1), *libcairn*(3), *cairn-server*(8)
