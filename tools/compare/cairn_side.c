/* A Cairn server, and calls on it. */
#include "tools/compare/cairn_side.h"

#include "base/system.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define CALL_TIMEOUT_MS 300000
#define FAULT_NS_MAX (30 * NS_PER_S)

uint64_t ram_for(const struct work *work)
{
    return round_up(work->memory.bytes + work->memory.bytes / 4, 64 * MIB);
}

/* The one that was built with this program. */
static struct text server_program(void)
{
    struct text self = {{0}};
    REQUIRE(readlink("/proc/self/exe", self.text, sizeof self.text - 1) > 0, "find myself: %m");
    return text_of("%.*s/cairn-server", (int)(strrchr(self.text, '/') - self.text), self.text);
}

uint64_t server_launch(struct server *server)
{
    if (server->directory.text[0] == '\0')
        server->directory = scratch_path("store");
    server->local = text_of("unix:%s", scratch_path("socket").text);
    server->remote = server->has_rdma ? text_of("rdma://%s:%u", settings.rdma_host, free_port())
                                      : text_of("tcp://127.0.0.1:%u", free_port());
    struct text program = server_program();
    struct text ram = text_of("--ram=%" PRIu64, server->ram_bytes);
    const char *words[13] = {program.text,       ram.text,   "--listen",
                             server->local.text, "--listen", server->remote.text};
    size_t count = 6;
    if (server->has_rdma)
        words[count++] = "--insecure";
    if (server->has_disk) {
        words[count++] = "--dir";
        words[count++] = server->directory.text;
        words[count++] = "--disk=32GiB";
    }
    words[count] = server->option;
    uint64_t start_ns = monotonic_ns();
    server->process = process_start(words, -1);
    process_await_address(&server->process, server->local.text);
    /* A socket may take connections before the server answers on them. */
    struct cairn_client *client;
    REQUIRE(cairn_connect(server->local.text, NULL, &client) == CAIRN_OK, "%s", cairn_last_error());
    uint64_t ns = monotonic_ns() - start_ns;
    cairn_close(client);
    return ns;
}

void server_start(struct server *server)
{
    server_launch(server);
    uint64_t deadline_ns = monotonic_ns() + FAULT_NS_MAX;
    while (process_memory_bytes(&server->process, "RssShmem") + HUGE_PAGE_BYTES <
               server->ram_bytes &&
           monotonic_ns() < deadline_ns)
        sleep_ms(5);
}

void server_remove(struct server *server)
{
    process_stop(&server->process, SIGKILL);
    remove_tree(server->directory.text);
}

uint64_t server_overhead_bytes(const struct server *server)
{
    return process_memory_bytes(&server->process, "RssAnon") +
           process_memory_bytes(&server->process, "RssFile") +
           process_memory_bytes(&server->process, "VmPTE");
}

static void require_ok(enum cairn_status status)
{
    REQUIRE(status == CAIRN_OK, "Cairn: %s: %s", cairn_status_name(status), cairn_last_error());
}

struct user user_connect(const char *address, const struct work *work, unsigned threads)
{
    struct user user = {.work = work};
    struct cairn_config config = {sizeof config, 0, CALL_TIMEOUT_MS, threads};
    require_ok(cairn_connect(address, &config, &user.client));
    require_ok(cairn_open(user.client, work->layout->json, NULL, 0, NULL, &user.cache));
    require_ok(cairn_register(user.client, work->memory.base, work->memory.bytes));
    return user;
}

void user_close(struct user *user)
{
    cairn_close(user->client);
}

uint64_t user_call(const struct user *user, batch_fn *call, const struct cairn_chain *chain,
                   struct cairn_object *objects, size_t count)
{
    uint64_t start_ns = monotonic_ns();
    require_ok(call(user->cache, chain, objects, count, NULL));
    uint64_t ns = monotonic_ns() - start_ns;
    for (size_t i = 0; i < count; i++) {
        require_ok(objects[i].status);
        REQUIRE(call != cairn_put || objects[i].moved_bytes > 0, "a put found its key stored");
    }
    return ns;
}

uint64_t user_store(const struct user *user)
{
    return user_call(user, cairn_put, user->work->chain, user->work->objects, user->work->count);
}

uint64_t user_flush(const struct user *user)
{
    uint64_t start_ns = monotonic_ns();
    require_ok(cairn_flush(user->cache, NULL));
    return monotonic_ns() - start_ns;
}

static uint64_t look_up(const struct user *user, bool then_get)
{
    const struct work *work = user->work;
    struct cairn_hit *hit;
    uint64_t start_ns = monotonic_ns();
    require_ok(cairn_lookup(user->cache, work->chain, work->tokens, NULL, &hit));
    uint64_t ns = monotonic_ns() - start_ns;
    REQUIRE(hit->tokens == work->tokens, "Cairn has %u of %u tokens", hit->tokens, work->tokens);
    if (then_get)
        ns += user_call(user, cairn_get, work->chain, work->objects, work->count);
    require_ok(cairn_release_hold(user->cache, hit->hold, NULL));
    cairn_free(hit);
    return ns;
}

uint64_t user_lookup(const struct user *user)
{
    return look_up(user, false);
}

uint64_t user_restore(const struct user *user)
{
    return look_up(user, true);
}

void user_purge(const struct user *user)
{
    require_ok(cairn_purge(user->cache, NULL, NULL));
}
