/* Valkey and memcached: their settings and their protocols. */
#include "tools/compare/figures.h"
#include "tools/compare/pipelined.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

/* Keeps freed memory for the next value, in huge pages, as a store that is full would have it.
 * By default jemalloc splits no free run for a value 64 times smaller, and would grow for ever. */
#define JEMALLOC_OPTIONS                                                                           \
    "dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0,lg_extent_max_active_fit:63,"        \
    "thp:always"

static bool is_installed(const char *who, const char *program)
{
    if (!program_exists(program)) {
        note_print(text_of("Left out: %s", who).text, text_of("%s is not in PATH", program).text);
        return false;
    }
    struct process process = process_start(WORDS(program, "--version"), -1);
    char *version = process_finish(&process);
    char *extras = strstr(version, " sha=");
    note_print(who,
               text_of("%.*s", (int)(extras ? (size_t)(extras - version) : strcspn(version, "\n")),
                       version)
                   .text);
    free(version);
    return true;
}

static void write_text(struct writer *out, struct text text)
{
    write_raw(out, text.text, strlen(text.text));
}

static void write_valkey(struct writer *out, enum action action, const struct key_text *keys,
                         size_t key_count, uint64_t value_bytes)
{
    static const char *const COMMANDS[] = {"DEL", "SET", "GET", "EXISTS", "EXISTS"};
    write_text(out, text_of("*%zu\r\n$%zu\r\n%s\r\n", 1 + key_count + (action == ACTION_STORE),
                            strlen(COMMANDS[action]), COMMANDS[action]));
    for (size_t i = 0; i < key_count; i++)
        write_text(out, text_of("$%zu\r\n%s\r\n", strlen(keys[i].text), keys[i].text));
    if (action == ACTION_STORE)
        write_text(out, text_of("$%" PRIu64 "\r\n", value_bytes));
}

static struct text valkey_reply(enum action action, size_t key_count, uint64_t value_bytes)
{
    if (action == ACTION_RESTORE)
        return text_of("$%" PRIu64, value_bytes);
    if (action == ACTION_STORE)
        return text_of("+OK");
    return action == ACTION_CLEAR ? text_of(":") : text_of(":%zu", key_count);
}

static void start_valkey(struct field *field, unsigned threads)
{
    static const struct dialect DIALECT = {write_valkey, valkey_reply, true};
    unsigned port = free_port();
    struct text path = scratch_path("valkey");
    struct process process = process_start(
        WORDS(text_of("JE_MALLOC_CONF=%s", JEMALLOC_OPTIONS).text,
              text_of("MALLOC_CONF=%s", JEMALLOC_OPTIONS).text, "valkey-server", "--bind",
              "127.0.0.1", "--port", text_of("%u", port).text, "--unixsocket", path.text, "--save",
              "", "--appendonly", "no", "--disable-thp", "no", "--lazyfree-lazy-user-del", "no",
              "--commandlog-request-larger-than", "-1", "--commandlog-reply-larger-than", "-1",
              "--latency-tracking", "no", "--io-threads", text_of("%u", threads).text),
        -1);
    field_adopt(field, process);
    struct text setting = text_of("io-threads %u", threads);
    struct text local = text_of("unix:%s", path.text);
    process_await_address(&process, local.text);
    enter_pipelined(field, "Valkey unix", setting.text, local.text, &DIALECT);
    enter_pipelined(field, "Valkey tcp", setting.text, text_of("tcp://127.0.0.1:%u", port).text,
                    &DIALECT);
}

void enter_valkey(struct field *field)
{
    if (!is_installed("Valkey", "valkey-server"))
        return;
    start_valkey(field, 1);
    /* Its I/O threads spin. On two cores, which the client needs too, they made it slower. */
    if (settings.lanes >= 4)
        start_valkey(field, settings.lanes);
}

/* The meta commands, which can ask for a key without its value. */
static void write_memcached(struct writer *out, enum action action, const struct key_text *keys,
                            size_t key_count, uint64_t value_bytes)
{
    (void)key_count;
    if (action == ACTION_STORE)
        write_text(out, text_of("ms %s %" PRIu64 "\r\n", keys->text, value_bytes));
    else
        write_text(out, text_of("%s %s%s\r\n", action == ACTION_CLEAR ? "md" : "mg", keys->text,
                                action == ACTION_RESTORE ? " v" : ""));
}

static struct text memcached_reply(enum action action, size_t key_count, uint64_t value_bytes)
{
    (void)key_count;
    if (action == ACTION_RESTORE)
        return text_of("VA %" PRIu64, value_bytes);
    return text_of("%s", action == ACTION_CLEAR ? "" : "HD");
}

/* It listens on one kind of socket at a time. */
static void start_memcached(struct field *field, bool is_local)
{
    static const struct dialect DIALECT = {write_memcached, memcached_reply, false};
    unsigned port = free_port();
    struct text path = scratch_path("memcached");
    struct text address =
        is_local ? text_of("unix:%s", path.text) : text_of("tcp://127.0.0.1:%u", port);
    const struct passwd *user = getpwuid(getuid());
    /* Each size of values keeps the slabs that it has once had. */
    uint64_t mebibytes = field->work->memory.bytes * 3 / 2 / MIB + 256;
    struct process process =
        process_start(WORDS("memcached", "--listen=127.0.0.1", "--udp-port=0",
                            is_local ? text_of("--unix-socket=%s", path.text).text
                                     : text_of("--port=%u", port).text,
                            "--user", user ? user->pw_name : "nobody", "--max-item-size=16m",
                            "--enable-largepages", "--disable-evictions", "--disable-cas",
                            "--max-reqs-per-event=1024", "--extended=hash_algorithm=xxh3",
                            text_of("--memory-limit=%" PRIu64, mebibytes).text,
                            text_of("--threads=%u", settings.lanes).text),
                      -1);
    field_adopt(field, process);
    process_await_address(&process, address.text);
    enter_pipelined(field, is_local ? "memcached unix" : "memcached tcp",
                    text_of("%u threads", settings.lanes).text, address.text, &DIALECT);
}

void enter_memcached(struct field *field)
{
    if (!is_installed("memcached", "memcached"))
        return;
    start_memcached(field, true);
    start_memcached(field, false);
}
