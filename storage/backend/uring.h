/* Keeps many reads or writes in flight from one thread, with io_uring. Each thread has its own. */
#ifndef CAIRN_STORAGE_BACKEND_URING_H
#define CAIRN_STORAGE_BACKEND_URING_H

#include "storage/backend/extent_file.h"

struct uring;

/* NULL where io_uring is missing or forbidden. */
struct uring *uring_open(void);
void uring_close(struct uring *uring);

/* Moves a run whose extents are all in the file. Even after a failure, nothing is left in flight.
 */
enum cairn_status uring_move(struct uring *uring, struct extent_file *file, struct extent_run *run,
                             struct error *error);

#endif
