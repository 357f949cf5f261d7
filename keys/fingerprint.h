/* A digest of a JSON value that does not depend on how the value was written. */
#ifndef CAIRN_KEYS_FINGERPRINT_H
#define CAIRN_KEYS_FINGERPRINT_H

#include "keys/layout.h"

struct json_t;

enum cairn_status fingerprint_of_json(struct json_t *value, struct fingerprint *fingerprint,
                                      struct error *error);

#endif
