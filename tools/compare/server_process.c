/* A cairn-server that the benchmark starts. */
#include "tools/compare/server_process.h"

#include "base/system.h"
#include "base/vector.h"

#include <inttypes.h>
#include <signal.h>

#define CALL_TIMEOUT_MS 300000
#define FAULT_NS_MAX (30 * NS_PER_S)

static void choose_addresses(struct server_process *server)
{
    server->local = text_of("unix:%s", scratch_path("socket").text);
    if (server->has_rdma)
        server->remote = text_of("rdma://%s:%u", settings.rdma_host, free_port());
    else
        server->remote =
            text_of("%s://127.0.0.1:%u", server->tls_file ? "tls" : "tcp", free_port());
}

void server_process_spawn(struct server_process *server)
{
    if (server->directory.text[0] == '\0')
        server->directory = scratch_path("store");
    choose_addresses(server);
    struct short_text program = text_of("%s/cairn-server", settings.programs);
    struct short_text ram = text_of("%" PRIu64, server->ram_bytes);
    struct short_text disk = text_of("%" PRIu64, server->disk_bytes);
    const struct {
        const char *name;
        const char *value; /* NULL: the option is left out */
    } options[] = {
        {"--ram", ram.text},
        {"--listen", server->local.text},
        {"--listen", server->remote.text},
        {"--dir", server->disk_bytes ? server->directory.text : NULL},
        {"--disk", server->disk_bytes ? disk.text : NULL},
        {"--disk-io", server->disk_bytes_per_s ? "threads" : NULL},
        {"--auth-file", server->auth_file},
        {"--tls-cert", server->tls_file},
        {"--tls-key", server->tls_file},
    };
    VECTOR(const char *) words = {0};
    struct short_text rate = text_of("SLOW_DISK_BYTES_PER_S=%" PRIu64, server->disk_bytes_per_s);
    if (server->disk_bytes_per_s) {
        VECTOR_PUSH(&words, rate.text);
        VECTOR_PUSH(&words, "LD_PRELOAD=" SLOW_DISK_LIBRARY);
        VECTOR_PUSH(&words, "ASAN_OPTIONS=verify_asan_link_order=0");
    }
    VECTOR_PUSH(&words, program.text);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (options[i].value) {
            VECTOR_PUSH(&words, options[i].name);
            VECTOR_PUSH(&words, options[i].value);
        }
    }
    if (server->has_rdma)
        VECTOR_PUSH(&words, "--insecure");
    if (server->option)
        VECTOR_PUSH(&words, server->option);
    VECTOR_PUSH(&words, NULL);
    REQUIRE(!words.failed, "out of memory");
    server->process = process_start(words.items, -1);
    VECTOR_FREE(&words);
    process_await_log(&server->process, "ready:");
    server->store_thread = process_find_thread(&server->process, "cairn-store");
}

uint64_t server_process_launch(struct server_process *server)
{
    struct cairn_config config = server_process_client_config(server);
    struct cairn_client *client;
    uint64_t start_ns = monotonic_ns();
    server_process_spawn(server);
    REQUIRE(cairn_connect(server->local.text, &config, &client) == CAIRN_OK, "%s",
            cairn_last_error());
    uint64_t ns = monotonic_ns() - start_ns;
    cairn_close(client);
    return ns;
}

void server_process_start(struct server_process *server)
{
    server_process_launch(server);
    uint64_t deadline_ns = monotonic_ns() + FAULT_NS_MAX;
    while (process_memory_bytes(&server->process, "RssShmem") + HUGE_PAGE_BYTES <
               server->ram_bytes &&
           monotonic_ns() < deadline_ns)
        sleep_ms(5);
}

void server_process_remove(struct server_process *server)
{
    process_stop(&server->process, SIGKILL);
    remove_tree(server->directory.text);
}

struct cairn_config server_process_client_config(const struct server_process *server)
{
    return (struct cairn_config){.struct_bytes = sizeof(struct cairn_config),
                                 .timeout_ms = CALL_TIMEOUT_MS,
                                 .secret_file = server->secret_file,
                                 .tls_ca_file = server->tls_file};
}

uint64_t server_process_store_thread_ns(const struct server_process *server)
{
    return process_thread_ns(&server->process, server->store_thread);
}

uint64_t server_process_store_thread_final_ns(const struct server_process *server)
{
    sleep_ms(2);
    return server_process_store_thread_ns(server);
}

uint64_t server_process_overhead_bytes(const struct server_process *server)
{
    return process_memory_bytes(&server->process, "RssAnon") +
           process_memory_bytes(&server->process, "RssFile") +
           process_memory_bytes(&server->process, "VmPTE");
}

uint64_t server_process_peak_overhead_bytes(const struct server_process *server)
{
    return process_memory_bytes(&server->process, "VmHWM") -
           process_memory_bytes(&server->process, "RssShmem") +
           process_memory_bytes(&server->process, "VmPTE");
}

void server_process_reset_peak(const struct server_process *server)
{
    write_file(text_of("/proc/%d/clear_refs", server->process.id).text, "5"); /* see proc(5) */
}
