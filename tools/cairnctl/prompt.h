/* A prompt as an operator has saved it: its chain or its tokens. */
#ifndef CAIRN_TOOLS_CAIRNCTL_PROMPT_H
#define CAIRN_TOOLS_CAIRNCTL_PROMPT_H

#include "keys/chain.h"

/*
 * Both take items between line ends, spaces or commas, also as a JSON or Python list, and skip
 * what follows a #. The caller frees `items`, after a failure too.
 */

/* Hashes in hex. The chain borrows from `items`. */
enum cairn_status prompt_read_chain(const char *path, struct writer *items,
                                    struct cairn_chain *chain, struct error *error);
/* Each a uint32_t. Where there is no such file, the argument may be the list itself. */
enum cairn_status prompt_read_tokens(const char *argument, struct writer *items,
                                     struct error *error);

#endif
