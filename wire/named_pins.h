/* The description of a named pin in replies (docs/protocol.md). */
#ifndef CAIRN_WIRE_NAMED_PINS_H
#define CAIRN_WIRE_NAMED_PINS_H

#include "base/bytes.h"

#include <cairn.h>

#define NAMED_PIN_BYTES_MIN (44 + CAIRN_HASH_BYTES_MIN)

void write_named_pin(struct writer *out, const struct cairn_named_pin *pin);
/* Bad input fails the reader. */
void read_named_pin(struct reader *in, struct cairn_named_pin *pin);

#endif
