/* The one table of status names and texts. */
#include "base/macros.h"

#include <cairn.h>
#include <stdbool.h>

static const struct {
    const char *name;
    const char *text;
} STATUSES[] = {
    [CAIRN_OK] = {"ok", "success"},
    [CAIRN_MISS] = {"miss", "nothing is stored under the key"},
    [CAIRN_WRONG_SIZE] = {"wrong_size", "the buffer's size is not the object's"},
    [CAIRN_WRONG_POSITION] = {"wrong_position", "the position is misaligned, lies beyond the "
                                                "chain or contradicts the prefix tree"},
    [CAIRN_WRONG_KEY] = {"wrong_key",
                         "the layout has no such group or shard, or the hash has a wrong length"},
    [CAIRN_FULL] = {"full", "the server had no room in time"},
    [CAIRN_TOO_LARGE] = {"too_large", "the object or its prompt is too large for the server"},
    [CAIRN_VOIDED] = {"voided", "a delete or purge overtook the put"},
    [CAIRN_CORRUPT] = {"corrupt", "the disk's copy was damaged and has been dropped"},
    [CAIRN_DISK_ERROR] = {"disk_error", "the server's disk failed"},
    [CAIRN_NO_DISK] = {"no_disk", "the server has no disk tier (start it with --dir and --disk)"},
    [CAIRN_UNKNOWN_LAYOUT] = {"unknown_layout", "the server has no such layout"},
    [CAIRN_BAD_LAYOUT] = {"bad_layout", "the layout is not valid"},
    [CAIRN_UNDECLARED] = {"undeclared",
                          "the shard's size is neither in the layout nor declared at open"},
    [CAIRN_INVALID] = {"invalid", "an argument is not valid"},
    [CAIRN_LIMIT] = {"limit", "a limit was exceeded"},
    [CAIRN_UNSUPPORTED] = {"unsupported", "the request is not supported"},
    [CAIRN_TIMEOUT] = {"timeout", "the deadline passed"},
    [CAIRN_CANCELLED] = {"cancelled", "the call was cancelled"},
    [CAIRN_UNAVAILABLE] = {"unavailable", "the server cannot be reached"},
    [CAIRN_PROTOCOL_ERROR] = {"protocol_error", "the peer broke the protocol"},
    [CAIRN_NO_MEMORY] = {"no_memory", "out of memory"},
    [CAIRN_SYSTEM_ERROR] = {"system_error", "a system call failed"},
    [CAIRN_PENDING] = {"pending", "the call has not finished"},
    [CAIRN_AGAIN] = {"again", "the object must be sent in another request"},
    [CAIRN_REPEATED] = {"repeated", "the call with this id is already running"},
    [CAIRN_LATE] = {"late", "the call with this id has already finished or been cancelled"},
    [CAIRN_DENIED] = {"denied", "the secret is missing or wrong, or its role does not allow this"},
    [CAIRN_INCOMPLETE] = {"incomplete", "a server that may have a copy could not be reached"},
};

static bool is_known(enum cairn_status status)
{
    return (size_t)status < COUNT_OF(STATUSES) && STATUSES[status].name;
}

const char *cairn_status_name(enum cairn_status status)
{
    return is_known(status) ? STATUSES[status].name : "unknown";
}

const char *cairn_status_text(enum cairn_status status)
{
    return is_known(status) ? STATUSES[status].text : "unknown status";
}
