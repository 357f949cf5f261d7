/* What clients and servers both must know of named pins (docs/pins.md). */
#ifndef CAIRN_KEYS_NAMED_PIN_H
#define CAIRN_KEYS_NAMED_PIN_H

#include "keys/chain.h"
#include "keys/layout.h"

#define PIN_REQUEST_HASHES_MAX 16384

/* The error does not quote the name. */
enum cairn_status pin_name_check(struct slice name, struct error *error);
/* No object that a hit of `tokens` can need ends after this token. */
uint64_t pin_last_token(const struct layout *layout, uint32_t tokens);

#endif
