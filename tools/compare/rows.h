/* The rows of the benchmark. Each starts what it needs, adds its figures, and cleans up. */
#ifndef CAIRN_TOOLS_COMPARE_ROWS_H
#define CAIRN_TOOLS_COMPARE_ROWS_H

/* rows_disk.c */
void row_disk(void);
void row_space(void);
/* rows_start.c */
void row_start(void);

#endif
