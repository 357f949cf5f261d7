/* The forms of cairnctl purge that cover all layouts of a tenant (docs/erasure.md). */
#ifndef CAIRN_TOOLS_CAIRNCTL_TENANT_PURGE_H
#define CAIRN_TOOLS_CAIRNCTL_TENANT_PURGE_H

#include "tools/common/cli.h"

/* Without any of the first three, all the tenant's objects are purged. */
struct purge_choice {
    struct cli_list salts;
    struct cli_list salt_paths;
    bool takes_untagged;
    bool has_one_server;
    bool is_dry_run;
    bool is_confirmed;
};

static inline bool purge_choice_has_tags(const struct purge_choice *choice)
{
    return choice->salts.count > 0 || choice->salt_paths.count > 0 || choice->takes_untagged;
}

enum cairn_status purge_all_layouts(struct invocation *run, const struct purge_choice *choice);
/* Asks whether to delete the objects, which `whose` describes. CAIRN_CANCELLED unless so told. */
enum cairn_status purge_confirm(struct invocation *run, struct cairn_tally tally,
                                const char *whose);

#endif
