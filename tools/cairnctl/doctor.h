/* What the checks of `cairnctl doctor` share. A new check is a function and a row in doctor.c. */
#ifndef CAIRN_TOOLS_CAIRNCTL_DOCTOR_H
#define CAIRN_TOOLS_CAIRNCTL_DOCTOR_H

#include "tools/common/output.h"

enum finding {
    FINDING_OK,
    FINDING_NOTE,    /* something optional is absent, or was not checked */
    FINDING_WARNING, /* it works, but worse than it could */
    FINDING_FAULT,   /* it is there or was asked for, and does not work */
    FINDINGS,
};

struct doctor {
    struct invocation *run;
    const char *directory; /* NULL: not given */
    uint64_t ram_bytes;    /* 0: not given */
    uint64_t disk_bytes;   /* 0: not given */
    const struct cli_list *extent_directories;
    json_t *server;            /* its status, after doctor_server() */
    struct error server_error; /* why there is none */

    /* For doctor_report() alone. */
    const char *check;
    struct listing listing;
    size_t counts[FINDINGS];
    enum cairn_status status;
};

/* A check reports one finding or several. `cure` is NULL where there is nothing to do. */
void doctor_report(struct doctor *doctor, enum finding finding, const char *cure,
                   const char *format, ...) PRINTF_LIKE(4);

/* The server's status, or NULL if none answers. It is asked once, over `run->client`. */
const json_t *doctor_server(struct doctor *doctor);

/* The RDMA NICs that this process can open. */
size_t doctor_nic_count(void);

void check_memory(struct doctor *doctor);
void check_disk_space(struct doctor *doctor);
void check_memlock(struct doctor *doctor);
void check_huge_pages(struct doctor *doctor);
void check_direct_io(struct doctor *doctor);
void check_io_uring(struct doctor *doctor);
void check_rdma(struct doctor *doctor);
void check_gpu(struct doctor *doctor);
void check_gpudirect(struct doctor *doctor);
void check_server(struct doctor *doctor);
void check_chain_roots(struct doctor *doctor);

#endif
