/* The file of secrets. One that is refused grants nothing, and each secret has a role. */
#include "server/config/auth_file.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    int fd = memfd_create("auth", MFD_CLOEXEC);
    char path[32];
    assert(fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct auth_file file;
    struct error error;
    if (auth_file_read(&file, path, &error) != CAIRN_OK)
        assert(file.secrets.count + file.quotas.count == 0);
    const struct secret *secrets = file.secrets.items;
    for (size_t i = 0; i < file.secrets.count; i++) {
        assert(secrets[i].role > ROLE_NONE && secrets[i].role <= ROLE_OPERATOR);
        assert(auth_file_secret(&file, secrets[i].credential.id) == &secrets[i]);
        assert(memchr(secrets[i].tenant, 0, sizeof secrets[i].tenant));
    }
    auth_file_free(&file);
    close(fd);
    return 0;
}
