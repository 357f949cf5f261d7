/*
 * peer ADDRESS mapped|unmapped LAYOUT MEMORY_FD
 *
 * A client in a process of its own, which tests freeze, slow down and kill. It shares its
 * registered memory with the test, and makes one call for each line of its input:
 *
 *   put|get prompt|freeze|dawdle TIMEOUT_MS OBJECT_BYTES HASH...
 *
 * The objects lie end to end in the memory. The answer is a line with the call's status and each
 * object's. With `freeze` the process stops itself before it reads its grant, and with
 * `dawdle` it pauses before each use of its socket. With PEER_CANNOT_PASS_DESCRIPTORS set, it is
 * refused that as a sandbox might.
 */
#include "base/clock.h"
#include "base/text.h"
#include "wire/frame.h"

#include <cairn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define OBJECTS_MAX 64
#define HASH_BYTES 32
#define PAUSE_MS 50
#define RECORDS_PER_PAUSE 128
#define REPLY_WAIT_MS 2000

/* The library's own threads are left alone. */
static _Thread_local bool freezes;
static _Thread_local bool dawdles;
static _Thread_local int tls_fd; /* only TLS uses send() */

ssize_t real_send(int fd, const void *data, size_t bytes, int flags) __asm__("__real_send");
ssize_t our_send(int fd, const void *data, size_t bytes, int flags) __asm__("__wrap_send");
ssize_t real_sendmsg(int fd, const struct msghdr *message, int flags) __asm__("__real_sendmsg");
ssize_t real_recvmsg(int fd, struct msghdr *message, int flags) __asm__("__real_recvmsg");
ssize_t our_sendmsg(int fd, const struct msghdr *message, int flags) __asm__("__wrap_sendmsg");
ssize_t our_recvmsg(int fd, struct msghdr *message, int flags) __asm__("__wrap_recvmsg");

int real_write_tls(void *session, const void *data, size_t bytes,
                   size_t *moved) __asm__("__real_SSL_write_ex");
int real_read_tls(void *session, void *data, size_t bytes,
                  size_t *moved) __asm__("__real_SSL_read_ex");
int our_write_tls(void *session, const void *data, size_t bytes,
                  size_t *moved) __asm__("__wrap_SSL_write_ex");
int our_read_tls(void *session, void *data, size_t bytes,
                 size_t *moved) __asm__("__wrap_SSL_read_ex");

/* It lets the reply arrive, since a client that has none would repeat its request. */
static void freeze_after_request(int fd, const void *sent, size_t bytes)
{
    struct frame_header header = {0};
    if (freezes && bytes >= sizeof header)
        memcpy(&header, sent, sizeof header);
    if (header.op == OP_GET || header.op == OP_PUT) {
        freezes = false;
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, REPLY_WAIT_MS);
        raise(SIGSTOP);
    }
}

/* TLS moves one small record at a time. */
static void dawdle_between_records(void)
{
    static _Thread_local unsigned records;
    if (dawdles && ++records % RECORDS_PER_PAUSE == 0)
        sleep_ms(PAUSE_MS);
}

ssize_t our_send(int fd, const void *data, size_t bytes, int flags)
{
    tls_fd = fd;
    return real_send(fd, data, bytes, flags);
}

int our_write_tls(void *session, const void *data, size_t bytes, size_t *moved)
{
    dawdle_between_records();
    int result = real_write_tls(session, data, bytes, moved);
    freeze_after_request(tls_fd, data, bytes);
    return result;
}

int our_read_tls(void *session, void *data, size_t bytes, size_t *moved)
{
    dawdle_between_records();
    return real_read_tls(session, data, bytes, moved);
}

ssize_t our_sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (dawdles)
        sleep_ms(PAUSE_MS);
    if (message->msg_control && getenv("PEER_CANNOT_PASS_DESCRIPTORS")) {
        errno = EPERM;
        return -1;
    }
    ssize_t bytes = real_sendmsg(fd, message, flags);
    freeze_after_request(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
    return bytes;
}

ssize_t our_recvmsg(int fd, struct msghdr *message, int flags)
{
    if (dawdles)
        sleep_ms(PAUSE_MS);
    return real_recvmsg(fd, message, flags);
}

static void require(bool condition, const char *reason)
{
    if (condition)
        return;
    fprintf(stderr, "peer: %s\n", reason);
    _exit(EXIT_FAILURE);
}

static const char *next_word(char **line)
{
    const char *word = strsep(line, " \n");
    require(word != NULL, "the line is too short");
    return word;
}

static void obey(char *line, struct cairn_cache *cache, uint8_t *memory)
{
    bool is_put = strcmp(next_word(&line), "put") == 0;
    const char *manner = next_word(&line);
    uint32_t timeout_ms = (uint32_t)strtoul(next_word(&line), NULL, 10);
    size_t bytes = strtoul(next_word(&line), NULL, 10);
    uint8_t hashes[OBJECTS_MAX][HASH_BYTES];
    struct cairn_segment segments[OBJECTS_MAX];
    struct cairn_object objects[OBJECTS_MAX];
    size_t count = 0;
    for (const char *hex; *(hex = next_word(&line)); count++) {
        require(count < OBJECTS_MAX && strlen(hex) == 2 * HASH_BYTES &&
                    hex_parse(hashes[count], hex, strlen(hex)),
                "a bad hash, or too many");
        segments[count] = (struct cairn_segment){memory + count * bytes, bytes};
        objects[count] =
            (struct cairn_object){0, 0, 0, HASH_BYTES, hashes[count], &segments[count], 1};
    }
    freezes = strcmp(manner, "freeze") == 0;
    dawdles = strcmp(manner, "dawdle") == 0;
    enum cairn_status status = (is_put ? cairn_put : cairn_get)(
        cache, NULL, objects, count, CAIRN_OPTIONS(.timeout_ms = timeout_ms));
    freezes = dawdles = false;
    printf("%s", cairn_status_name(status));
    for (size_t i = 0; i < count; i++)
        printf(" %s", cairn_status_name(objects[i].status));
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: peer ADDRESS mapped|unmapped LAYOUT MEMORY_FD");
    int fd = (int)strtol(argv[4], NULL, 10);
    size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
    uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(memory != MAP_FAILED, "the memory cannot be mapped");
    uint32_t flags = strcmp(argv[2], "unmapped") == 0 ? CAIRN_CONNECT_NO_MAPPING : 0;
    struct cairn_config config = {sizeof config, flags, .threads = 1};
    struct cairn_client *client;
    struct cairn_cache *cache;
    require(cairn_connect(argv[1], &config, &client) == CAIRN_OK &&
                cairn_open(client, argv[3], NULL, 0, NULL, &cache) == CAIRN_OK &&
                cairn_register(client, memory, bytes) == CAIRN_OK,
            cairn_last_error());
    for (char line[8192]; fgets(line, sizeof line, stdin);)
        obey(line, cache, memory);
    cairn_close(client);
    return EXIT_SUCCESS;
}
