#include "tests/gpu/server.h"

#include "tests/gpu/expect.h"

#include <ftw.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *read_log(const struct server *server)
{
    static char text[3000];
    ssize_t bytes = pread(server->log_fd, text, sizeof text - 1, 0);
    text[MAX(bytes, 0)] = '\0';
    return text;
}

static bool is_ready(const struct server *server)
{
    EXPECT_MSG(waitpid(server->pid, NULL, WNOHANG) == 0, "the server did not start: %s",
               read_log(server));
    return strstr(read_log(server), "info: ready") != NULL;
}

/* The log has the port that the kernel chose. */
static void learn_address(const struct server *server, const char *scheme, char *address)
{
    char words[32];
    snprintf(words, sizeof words, "listening on %s", scheme);
    const char *log = read_log(server);
    EXPECT_CONTAINS(log, words);
    const char *start = strstr(log, words) + strlen(words) - strlen(scheme);
    snprintf(address, SERVER_ADDRESS_BYTES, "%.*s", (int)strcspn(start, " \n"), start);
}

void server_start(struct server *server, const char *directory, const char *ram,
                  const char *rdma_host)
{
    const char *build = getenv("CAIRN_BUILD");
    char program[PATH_MAX];
    snprintf(program, sizeof program, "%s/bin/cairn-server", build ? build : "build");
    if (!server->unix_address[0]) {
        snprintf(server->unix_address, SERVER_ADDRESS_BYTES, "unix:%s/%d", directory, getpid());
        snprintf(server->tcp_address, SERVER_ADDRESS_BYTES, "tcp://127.0.0.1:0");
        if (rdma_host)
            snprintf(server->rdma_address, SERVER_ADDRESS_BYTES, "rdma://%s:0", rdma_host);
    }
    server->log_fd = memfd_create("log", MFD_CLOEXEC);
    EXPECT(server->log_fd >= 0);
    server->pid = fork();
    EXPECT(server->pid >= 0);
    if (server->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(server->log_fd, STDERR_FILENO);
        execl(program, program, "--ram", ram, "--insecure", "--listen", server->unix_address,
              "--listen", server->tcp_address, rdma_host ? "--listen" : NULL, server->rdma_address,
              server->second_rdma_address ? "--listen" : NULL, server->second_rdma_address, NULL);
        perror(program);
        _exit(EXIT_FAILURE);
    }
    WAIT_UNTIL(is_ready(server));
    learn_address(server, "tcp://", server->tcp_address);
    if (rdma_host)
        learn_address(server, "rdma://", server->rdma_address);
}

static void end(struct server *server, int signal_number, int expected_status)
{
    int status;
    EXPECT(server->pid > 0 && kill(server->pid, signal_number) == 0);
    EXPECT(waitpid(server->pid, &status, 0) == server->pid);
    EXPECT_MSG(status == expected_status, "the server ended with %#x: %s", status,
               read_log(server));
    close(server->log_fd);
    server->pid = 0;
}

void server_kill(struct server *server)
{
    end(server, SIGKILL, W_EXITCODE(0, SIGKILL));
}

void server_stop(struct server *server)
{
    end(server, SIGTERM, 0);
}

/* Not under $TMPDIR, since a socket's path must be short. */
const char *scratch_create(void)
{
    static char directory[] = "/tmp/cairn-gpu-XXXXXX";
    if (mkdtemp(directory))
        return directory;
    perror(directory);
    exit(EXIT_FAILURE);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *place)
{
    (void)file;
    (void)type;
    (void)place;
    return remove(path);
}

void scratch_remove(const char *directory)
{
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}
