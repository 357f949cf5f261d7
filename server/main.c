/* cairn-server */
#include "server/log.h"
#include "server/server.h"

#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>

#define EXIT_USAGE 2

int main(int count, char **arguments)
{
    static struct options options;
    struct error error;
    if (options_parse(&options, count, arguments, &error) != CAIRN_OK) {
        fprintf(stderr, "cairn-server: %s\nTry cairn-server --help.\n", error.text);
        return EXIT_USAGE;
    }
    if (options.help || options.version) {
        if (options.help)
            options_print_help(stdout);
        else
            puts("cairn-server " CAIRN_VERSION);
        return 0;
    }
    /* A KV cache gives away the prompts that made it. */
    umask(077);
    /* A closed log or a limit on file sizes should be an error, not the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
#ifdef M_TRIM_THRESHOLD
    /* Or each large batch would fault its buffers in anew. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
#endif
    if (server_run(&options, &error) == CAIRN_OK)
        return 0;
    log_error("%s", error.text);
    return 1;
}
