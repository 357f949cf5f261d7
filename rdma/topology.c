/* Where the NICs are: their addresses, and how near each is to a GPU. */
#include "rdma/verbs.h"

#include "base/system.h"
#include "gpu/gpu.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>

static bool is_candidate(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !interface->ifa_netmask || (interface->ifa_flags & IFF_LOOPBACK) ||
        !(interface->ifa_flags & IFF_UP))
        return false;
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(
                &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr));
}

static struct nic *nic_with_address(struct rdma_event_channel *events, struct sockaddr *address)
{
    struct rdma_cm_id *id;
    if (verbs.rdma_create_id(events, &id, NULL, RDMA_PS_TCP) != 0)
        return NULL;
    struct nic *nic = verbs.rdma_bind_addr(id, address) == 0 ? nic_of(id->verbs) : NULL;
    verbs.rdma_destroy_id(id);
    return nic;
}

size_t nic_addresses(struct nic_address found[NIC_ADDRESSES_MAX])
{
    struct ifaddrs *interfaces = NULL;
    struct rdma_event_channel *events = verbs.rdma_create_event_channel();
    if (!events)
        return 0;
    size_t count = 0;
    getifaddrs(&interfaces);
    for (struct ifaddrs *at = interfaces; at && count < NIC_ADDRESSES_MAX; at = at->ifa_next) {
        struct nic *nic = is_candidate(at) ? nic_with_address(events, at->ifa_addr) : NULL;
        if (nic)
            found[count++] = (struct nic_address){
                .nic = nic,
                .ip = ip_of(at->ifa_addr),
                .mask = ip_of(at->ifa_netmask),
                .interface = nic->is_infiniband ? 0 : if_nametoindex(at->ifa_name)};
    }
    freeifaddrs(interfaces);
    verbs.rdma_destroy_event_channel(events);
    return count;
}

/* -1 if it is unknown. */
static int read_numa_node(const char *directory, const char *file)
{
    struct kernel_line line = kernel_line_read("%s/%s", directory, file);
    return *line.text ? (int)strtol(line.text, NULL, 10) : -1;
}

int nic_numa_node(const struct nic *nic)
{
    return read_numa_node(nic->context->device->ibdev_path, "device/numa_node");
}

/* A path in sysfs names every bridge above the device, so a longer common part means fewer hops. */
unsigned nic_nearness(const struct nic *nic, int device)
{
    char gpu[PATH_MAX];
    char ours[PATH_MAX];
    if (!realpath(gpu_sysfs_path(device).text, gpu) ||
        !realpath(nic->context->device->ibdev_path, ours))
        return 0;
    unsigned shared = 0;
    size_t at = 0;
    for (; gpu[at] != '\0' && gpu[at] == ours[at]; at++)
        shared += gpu[at] == '/';
    shared += gpu[at] == '\0' && (ours[at] == '\0' || ours[at] == '/');
    int node = read_numa_node(gpu, "numa_node");
    return 2 * shared + (node >= 0 && node == nic_numa_node(nic));
}
