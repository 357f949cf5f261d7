/* The rows of the benchmark. Each starts what it needs, adds its figures, and cleans up. */
#ifndef CAIRN_TOOLS_COMPARE_BENCHMARKS_H
#define CAIRN_TOOLS_COMPARE_BENCHMARKS_H

#include <stdbool.h>
#include <stdint.h>

/* bench_peers.c */
void bench_prefix(void);
void bench_small(void);
void bench_lookup(void);
void bench_gets(void);
/* bench_load.c */
void bench_beside(void);
void bench_scale(void);
void bench_index(void);
void bench_chunks(void);
/* bench_stalls.c */
void bench_stalls(void);
bool bench_stalls_has_case(const char *name);
/* bench_disk.c */
void bench_disk(void);
void bench_space(void);
/* Adds fio's figures to these works. `restore` may be NULL. */
void measure_fio(const char *store, const char *restore, uint64_t bytes);
/* bench_replace.c */
void bench_replace(void);
/* bench_overload.c */
void bench_overload(void);
/* bench_pack.c */
void bench_pack(void);
bool bench_pack_has_case(const char *name);
/* bench_start.c */
void bench_start(void);
/* bench_rdma.c */
void bench_rdma(void);

#endif
