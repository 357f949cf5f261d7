/* What the machine allows this process. */
#include "storage/machine.h"

#include "base/system.h"

#include <ctype.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KERNEL_NODES_MAX 1024

/* The file's number at `index`, or 0 for "max", -1 or a missing file. */
static uint64_t read_number(const char *directory, const char *name, unsigned index)
{
    char path[2 * PATH_MAX];
    char text[64] = {0};
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    char *next = file ? fgets(text, sizeof text, file) : NULL;
    if (file)
        fclose(file);
    long long number = 0;
    for (unsigned i = 0; next && i <= index; i++)
        number = strtoll(next, &next, 10);
    return (uint64_t)MAX(number, 0);
}

/* A container sees only the end of its path, so directories that are missing are passed over. */
static unsigned lowest_quota(const char *root, bool is_unified, const char *group)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/sys/fs/cgroup%s", root, is_unified ? "" : "/cpu");
    size_t top = strlen(directory);
    snprintf(directory + top, sizeof directory - top, "%s", group);
    uint64_t cores = UINT_MAX;
    for (;;) {
        uint64_t quota = read_number(directory, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        uint64_t period = is_unified ? read_number(directory, "cpu.max", 1)
                                     : read_number(directory, "cpu.cfs_period_us", 0);
        if (quota > 0 && period > 0)
            cores = MIN(cores, round_up(quota, period) / period);
        char *last = strrchr(directory + top, '/');
        if (!last)
            return (unsigned)cores;
        *last = '\0';
    }
}

static bool names_cpu(char *controllers)
{
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0)
            return true;
    }
    return false;
}

unsigned cgroup_cores(const char *root)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    unsigned cores = UINT_MAX;
    while (file && fgets(line, sizeof line, file)) {
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        bool is_unified = group && *controllers == '\0';
        if (group && (is_unified || names_cpu(controllers))) {
            unsigned quota = lowest_quota(root, is_unified, group);
            cores = MIN(cores, quota);
        }
    }
    if (file)
        fclose(file);
    return cores;
}

unsigned machine_cores(void)
{
    unsigned allowed = core_count();
    unsigned paid = cgroup_cores("");
    return MIN(allowed, paid);
}

bool numa_parse(const char *text, uint64_t *nodes)
{
    *nodes = 0;
    for (char *end; isdigit((unsigned char)*text); text = end + 1) {
        unsigned long first = strtoul(text, &end, 10);
        unsigned long last =
            *end == '-' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : first;
        if (first > last || last >= 64)
            return false;
        while (first <= last)
            *nodes |= UINT64_C(1) << first++;
        if (*end != ',')
            return *end == '\0';
    }
    return false;
}

uint64_t numa_allowed_nodes(void)
{
    uint64_t nodes[KERNEL_NODES_MAX / 64] = {0};
    syscall(SYS_get_mempolicy, NULL, nodes, KERNEL_NODES_MAX, NULL, MPOL_F_MEMS_ALLOWED);
    return nodes[0];
}

bool numa_has_policy(void)
{
    int mode = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0);
    return mode != MPOL_DEFAULT;
}

bool numa_interleave(void *address, uint64_t bytes, uint64_t nodes)
{
    /* The kernel reads one bit less than it is told. */
    return syscall(SYS_mbind, address, bytes, MPOL_INTERLEAVE, &nodes, 64 + 1, 0) == 0;
}
