/* The parts that several messages share. A parser that meets bad input fails its reader. */
#ifndef CAIRN_WIRE_OBJECTS_H
#define CAIRN_WIRE_OBJECTS_H

#include "keys/batch.h"

void write_chain(struct writer *out, const struct cairn_chain *chain);
/* The chain borrows the input. */
void read_chain(struct reader *in, struct cairn_chain *chain);

/* `sized` batches, those of gets and puts, carry each entry's `bytes`. */
void write_batch(struct writer *out, const struct batch *batch, bool sized);
/* The batch borrows the input, and its entries are for free(), also after a failure. */
void read_batch(struct reader *in, struct batch *batch, bool sized);

/* They follow a put's batch. */
void write_batch_origins(struct writer *out, const struct batch *batch);
void read_batch_origins(struct reader *in, struct batch *batch);

/* They end a put, unless all its entries are plain. */
void write_packed_sizes(struct writer *out, const struct batch *batch);
void read_packed_sizes(struct reader *in, struct batch *batch);

#define INFO_BYTES_MIN (48 + CAIRN_HASH_BYTES_MIN)
#define BOUNDARY_BYTES_MIN (32 + CAIRN_HASH_BYTES_MIN)
#define REMOVAL_BYTES_MIN (13 + CAIRN_HASH_BYTES_MIN)

void write_info(struct writer *out, const struct cairn_info *info, uint64_t tag);
void read_info(struct reader *in, struct cairn_info *info, uint64_t *tag);
void write_boundary(struct writer *out, const struct cairn_boundary *boundary);
void read_boundary(struct reader *in, struct cairn_boundary *boundary);
void write_removal(struct writer *out, const struct cairn_removal *removal);
void read_removal(struct reader *in, struct cairn_removal *removal);

#endif
