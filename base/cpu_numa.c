/* What the machine allows this process. */
#include "base/cpu_numa.h"

#include "base/system.h"
#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define LIST_NUMBERS_MAX 8192 /* the kernel's most cores */

/* The file's number at `index`, or 0 for "max", -1 or a missing file. */
static uint64_t read_number(const char *directory, const char *name, unsigned index)
{
    struct kernel_line line = kernel_line_read("%s/%s", directory, name);
    char *next = line.text;
    long long number = 0;
    for (unsigned i = 0; i <= index; i++)
        number = strtoll(next, &next, 10);
    return (uint64_t)MAX(number, 0);
}

/* What follows the label on the file's first line that starts with it. Empty if there is none. */
static const char *read_line(const char *root, const char *name, const char *label,
                             char line[PATH_MAX])
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    FILE *file = fopen(path, "re");
    bool is_found = false;
    while (file && !is_found && fgets(line, PATH_MAX, file))
        is_found = strncmp(line, label, strlen(label)) == 0;
    if (file)
        fclose(file);
    if (!is_found)
        return "";
    line[strcspn(line, "\n")] = '\0';
    return line + strlen(label);
}

/* What one cgroup's directory allows, or UINT64_MAX. */
typedef uint64_t cgroup_limit_fn(const char *directory, bool is_unified);

static uint64_t cores_allowed(const char *directory, bool is_unified)
{
    uint64_t quota = read_number(directory, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    uint64_t period = is_unified ? read_number(directory, "cpu.max", 1)
                                 : read_number(directory, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? round_up(quota, period) / period : UINT64_MAX;
}

static uint64_t memory_allowed(const char *directory, bool is_unified)
{
    char line[PATH_MAX];
    uint64_t own = read_number(directory, is_unified ? "memory.max" : "memory.limit_in_bytes", 0);
    /* Version 1 also tells the limits of the ancestors that a container cannot see. */
    uint64_t inherited = strtoull(
        read_line(directory, "/memory.stat", "hierarchical_memory_limit ", line), NULL, 10);
    return MIN(own ? own : UINT64_MAX, inherited ? inherited : UINT64_MAX);
}

/* A container sees only the end of its path, so directories that are missing are passed over.
 * `controller` is empty for version 2. */
static uint64_t lowest_in_ancestry(const char *root, const char *controller, const char *group,
                                   cgroup_limit_fn *limit_of)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/sys/fs/cgroup/%s", root, controller);
    size_t top = strlen(directory);
    snprintf(directory + top, sizeof directory - top, "%s", group);
    for (uint64_t lowest = UINT64_MAX;;) {
        uint64_t limit = limit_of(directory, *controller == '\0');
        lowest = MIN(lowest, limit);
        char *last = strrchr(directory + top, '/');
        if (!last)
            return lowest;
        *last = '\0';
    }
}

static bool names(char *controllers, const char *controller)
{
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, controller) == 0)
            return true;
    }
    return false;
}

static uint64_t lowest_limit(const char *root, const char *controller, cgroup_limit_fn *limit_of)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    uint64_t lowest = UINT64_MAX;
    while (file && fgets(line, sizeof line, file)) {
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        bool is_unified = group && *controllers == '\0';
        if (group && (is_unified || names(controllers, controller))) {
            uint64_t limit =
                lowest_in_ancestry(root, is_unified ? "" : controller, group, limit_of);
            lowest = MIN(lowest, limit);
        }
    }
    if (file)
        fclose(file);
    return lowest;
}

unsigned cgroup_cores(const char *root)
{
    uint64_t cores = lowest_limit(root, "cpu", cores_allowed);
    return (unsigned)MIN(cores, UINT_MAX);
}

uint64_t cgroup_memory_bytes(const char *root)
{
    return lowest_limit(root, "memory", memory_allowed);
}

enum cairn_status machine_check_pool(uint64_t bytes, bool may_use_reserved_pages,
                                     struct error *error)
{
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 && bytes > (uint64_t)machine.totalram * machine.mem_unit)
        return FAIL(error, CAIRN_NO_MEMORY, "a pool of %s is more than this machine's %s of RAM",
                    size_format(bytes).text,
                    size_format((uint64_t)machine.totalram * machine.mem_unit).text);
    if (may_use_reserved_pages && bytes % HUGE_PAGE_BYTES == 0 &&
        bytes / HUGE_PAGE_BYTES <= read_number(RESERVED_PAGES, "nr_hugepages", 0))
        return CAIRN_OK;
    uint64_t limit_bytes = cgroup_memory_bytes("");
    if (bytes < limit_bytes)
        return CAIRN_OK;
    return FAIL(error, CAIRN_NO_MEMORY,
                "a pool of %s does not fit into the cgroup's memory limit of %s, so the kernel "
                "would kill the server",
                size_format(bytes).text, size_format(limit_bytes).text);
}

unsigned machine_cores(void)
{
    unsigned allowed = core_count();
    unsigned paid = cgroup_cores("");
    return MIN(allowed, paid);
}

/* A list such as "0,2-3", of numbers below `limit`, as bits. */
static bool parse_list(const char *text, uint64_t *bits, unsigned limit)
{
    memset(bits, 0, limit / CHAR_BIT);
    for (char *end; isdigit((unsigned char)*text); text = end + 1) {
        unsigned long first = strtoul(text, &end, 10);
        unsigned long last =
            *end == '-' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : first;
        if (first > last || last >= limit)
            return false;
        for (; first <= last; first++)
            bits[first / 64] |= UINT64_C(1) << first % 64;
        if (*end != ',')
            return *end == '\0';
    }
    return false;
}

static void read_list(const char *root, const char *name, const char *label,
                      uint64_t bits[LIST_NUMBERS_MAX / 64])
{
    char line[PATH_MAX];
    parse_list(read_line(root, name, label, line), bits, LIST_NUMBERS_MAX);
}

bool numa_parse(const char *text, uint64_t *nodes)
{
    return parse_list(text, nodes, 64);
}

/* A container may forbid get_mempolicy(), so this and the next ask /proc. */
uint64_t numa_allowed_nodes(const char *root)
{
    uint64_t nodes[LIST_NUMBERS_MAX / 64];
    read_list(root, "/proc/self/status", "Mems_allowed_list:\t", nodes);
    return nodes[0];
}

static bool has_policy(const char *root)
{
    char policy[16];
    struct kernel_line line = kernel_line_read("%s/proc/self/numa_maps", root);
    return sscanf(line.text, "%*s %15s", policy) == 1 && strcmp(policy, "default") != 0;
}

uint64_t numa_automatic_nodes(const char *root)
{
    uint64_t with_cores[LIST_NUMBERS_MAX / 64];
    read_list(root, "/sys/devices/system/node/has_cpu", "", with_cores);
    uint64_t nodes = numa_allowed_nodes(root) & with_cores[0];
    return __builtin_popcountll(nodes) > 1 && !has_policy(root) ? nodes : 0;
}

/* Those that the process may run on. The calling thread may have been bound already. */
static cpu_set_t cores_of(unsigned node)
{
    char name[64];
    uint64_t listed[LIST_NUMBERS_MAX / 64];
    snprintf(name, sizeof name, "/sys/devices/system/node/node%u/cpulist", node);
    read_list("", name, "", listed);
    cpu_set_t cores = {0};
    sched_getaffinity(getpid(), sizeof cores, &cores);
    for (unsigned core = 0; core < CPU_SETSIZE; core++) {
        if (!(listed[core / 64] >> core % 64 & 1))
            CPU_CLR(core, &cores);
    }
    return cores;
}

uint64_t numa_runnable_nodes(uint64_t nodes)
{
    uint64_t runnable = 0;
    for (; nodes != 0; nodes &= nodes - 1) {
        unsigned node = (unsigned)__builtin_ctzll(nodes);
        cpu_set_t cores = cores_of(node);
        runnable |= (uint64_t)(CPU_COUNT(&cores) > 0) << node;
    }
    return runnable;
}

bool numa_bind_thread(unsigned node)
{
    cpu_set_t cores = cores_of(node);
    return sched_setaffinity(0, sizeof cores, &cores) == 0;
}

bool numa_interleave(void *address, uint64_t bytes, uint64_t nodes)
{
    /* The kernel reads one bit less than it is told. */
    return syscall(SYS_mbind, address, bytes, MPOL_INTERLEAVE, &nodes, 64 + 1, 0) == 0;
}
