/* cairn-server */
#include "base/cpu_numa.h"
#include "server/log.h"
#include "server/server.h"
#include "server/store/store_thread.h"
#include "storage/backend/disk_capacity.h"
#include "storage/ram/pool.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

static void prepare_process(void)
{
    /* A KV cache gives away the prompts that made it. */
    umask(077);
    /* A closed log or a limit on file sizes should be an error, not the end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    store_thread_forbid_json();
#ifdef M_TRIM_THRESHOLD
    /* Or each large batch would fault its buffers in anew. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    /* Or one call of malloc() or free() would stop to join the small blocks of a whole commit. */
    mallopt(M_MXFAST, 0);
#endif
}

/* A disk that is too small only warns: the store works until it is full, and space may be freed. */
static enum cairn_status check_sizes(const struct options *options, struct error *error)
{
    if (machine_check_pool(options->ram_bytes, options->huge_pages == PAGES_HUGETLB, error) !=
        CAIRN_OK) {
        error_prefix(error, "--ram");
        return CAIRN_NO_MEMORY;
    }
    if (options->directory &&
        disk_capacity_check(options->disk_bytes, options->directory, options->extent_directories,
                            options->extent_directory_count, error) == CAIRN_FULL)
        log_warning("%s", error->text);
    return CAIRN_OK;
}

static int run(const struct config *config)
{
    const struct options *options = &config->options;
    if (options->help || options->version) {
        if (options->help)
            options_print_help(stdout);
        else
            puts("cairn-server " CAIRN_VERSION);
        return EXIT_SUCCESS;
    }
    log_set_format(options->log_format);
    log_set_level(options->log_level);
    config_warn_of_stray_variables();
    prepare_process();
    struct error error;
    if (check_sizes(options, &error) != CAIRN_OK ||
        (options->check_config ? server_check : server_run)(config, &error) != CAIRN_OK) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    if (options->check_config)
        puts("The configuration is valid.");
    return EXIT_SUCCESS;
}

int main(int count, char **arguments)
{
    static struct config config;
    struct error error;
    int status = EXIT_USAGE;
    if (config_load(&config, arguments + (count > 0), &error) == CAIRN_OK)
        status = run(&config);
    else
        fprintf(stderr, "cairn-server: %s\nTry cairn-server --help.\n", error.text);
    config_free(&config);
    return status;
}
