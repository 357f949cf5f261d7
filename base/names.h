/* The labels that a client gives itself and its lookups, for people to read. */
#ifndef CAIRN_BASE_NAMES_H
#define CAIRN_BASE_NAMES_H

#include "base/bytes.h"
#include "base/macros.h"

#define CLIENT_NAME_BYTES_MAX 79 /* an engine's name, an @, and the 63 bytes of a pod's */
#define REQUEST_ID_BYTES_MAX 127

/* Copies as much as fits, with '?' for all but visible ASCII. A name is thus one word, which cannot
 * pass for another part of a log's line. */
static inline void client_name_copy(char name[CLIENT_NAME_BYTES_MAX + 1], struct slice given)
{
    size_t bytes = MIN(given.bytes, CLIENT_NAME_BYTES_MAX);
    for (size_t i = 0; i < bytes; i++)
        name[i] = (char)(given.data[i] > ' ' && given.data[i] <= '~' ? given.data[i] : '?');
    name[bytes] = '\0';
}

/* End users may choose an id, so a long one is cut and not refused. Takes NULL too. */
static inline struct slice request_id_of(const char *text)
{
    return (struct slice){.data = (const uint8_t *)text,
                          .bytes = text ? MIN(strlen(text), REQUEST_ID_BYTES_MAX) : 0};
}

#endif
