/* The doctor's check of RDMA. The ports come from sysfs, which needs no library and no rights. */
#include "tools/cairnctl/doctor.h"

#include "base/system.h"
#include "rdma/transport.h"

#include <glob.h>
#include <string.h>

#define DEVICES "/sys/class/infiniband/"

struct port {
    char nic[64];
    char number[16];
    struct kernel_line state; /* such as "4: ACTIVE" */
    bool is_active;
    char address[INET6_ADDRSTRLEN]; /* its NIC's first; "": it has none */
};

size_t doctor_nic_count(void)
{
    size_t count = 0;
    return nics_open(&count, &(struct error){0}) == CAIRN_OK ? count : 0;
}

/* The kernel's name for EFA's kind is "unspecified". */
static bool has_reliable_connections(const char *port_path)
{
    struct kernel_line type = kernel_line_read("%s/../../node_type", port_path);
    return !strstr(type.text, "unspecified") && !strstr(type.text, "usNIC");
}

static struct port read_port(const char *path, const struct nic_address *addresses, size_t count)
{
    struct port port = {.state = kernel_line_read("%s/state", path)};
    sscanf(path, DEVICES "%63[^/]/ports/%15s", port.nic, port.number);
    port.is_active = strstr(port.state.text, "ACTIVE") != NULL;
    for (size_t i = 0; i < count && !*port.address; i++) {
        if (strcmp(nic_name(addresses[i].nic), port.nic) == 0)
            ip_format(addresses[i].ip, port.address);
    }
    return port;
}

static void report_port(struct doctor *doctor, const char *path, const struct port *port,
                        enum finding if_unusable)
{
    const char *state = port->state.text + strspn(port->state.text, "0123456789: ");
    if (port->is_active && *port->address)
        doctor_report(doctor, FINDING_OK, NULL, "%s port %s is active at %s: %s, %s", port->nic,
                      port->number, port->address, kernel_line_read("%s/link_layer", path).text,
                      kernel_line_read("%s/rate", path).text);
    else if (port->is_active)
        doctor_report(doctor, if_unusable,
                      "give its interface an address with `ip address add` (on InfiniBand, after "
                      "`modprobe ib_ipoib`); a container needs the host's network",
                      "%s port %s is active, but has no IP address here", port->nic, port->number);
    else
        doctor_report(doctor, if_unusable,
                      strcmp(state, "INIT") == 0
                          ? "start a subnet manager, such as opensm"
                          : "check its cable, and bring its interface up with `ip link set`",
                      "%s port %s is %s", port->nic, port->number, state);
}

/* A spare port is common, so one that is unusable is a fault only if no other works. */
static void check_ports(struct doctor *doctor, const glob_t *paths)
{
    struct nic_address addresses[NIC_ADDRESSES_MAX];
    size_t count = nic_addresses(addresses);
    bool has_usable = false;
    for (size_t i = 0; i < paths->gl_pathc; i++) {
        struct port port = read_port(paths->gl_pathv[i], addresses, count);
        has_usable |= port.is_active && *port.address;
    }
    for (size_t i = 0; i < paths->gl_pathc; i++) {
        struct port port = read_port(paths->gl_pathv[i], addresses, count);
        if (has_reliable_connections(paths->gl_pathv[i]))
            report_port(doctor, paths->gl_pathv[i], &port,
                        has_usable ? FINDING_WARNING : FINDING_FAULT);
    }
}

/* Returns how many ports are of the kind that rdma:// cannot use. */
static size_t report_unreliable_ports(struct doctor *doctor, const glob_t *paths)
{
    size_t count = 0;
    for (size_t i = 0; i < paths->gl_pathc; i++) {
        if (has_reliable_connections(paths->gl_pathv[i]))
            continue;
        count++;
        doctor_report(doctor, FINDING_NOTE, "use tcp://",
                      "%s has no reliable connections (RC), which rdma:// needs",
                      read_port(paths->gl_pathv[i], NULL, 0).nic);
    }
    return count;
}

static void check_nics(struct doctor *doctor, const glob_t *paths)
{
    struct error error;
    enum cairn_status status = nics_open(&(size_t){0}, &error);
    if (status == CAIRN_OK)
        check_ports(doctor, paths);
    else if (status == CAIRN_INVALID)
        doctor_report(doctor, FINDING_FAULT, "correct the variable, or unset it", "%s", error.text);
    else
        doctor_report(doctor, FINDING_FAULT,
                      "`apt install libibverbs1 librdmacm1 ibverbs-providers` and `modprobe "
                      "rdma_ucm`; a container needs --device /dev/infiniband",
                      "the kernel has a NIC, but %s", error.text);
}

void check_rdma(struct doctor *doctor)
{
    glob_t paths = {0};
    if (glob(DEVICES "*/ports/*", 0, NULL, &paths) != 0)
        doctor_report(doctor, FINDING_NOTE, NULL, "there is no NIC, which only rdma:// needs");
    else if (report_unreliable_ports(doctor, &paths) < paths.gl_pathc)
        check_nics(doctor, &paths);
    globfree(&paths);
}
