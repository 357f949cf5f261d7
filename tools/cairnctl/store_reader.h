/* Where the commands that only read get their facts: a server, or with --dir a stopped store. */
#ifndef CAIRN_TOOLS_CAIRNCTL_STORE_READER_H
#define CAIRN_TOOLS_CAIRNCTL_STORE_READER_H

#include "keys/key.h"
#include "storage/store.h"
#include "tools/common/output.h"

struct stopped_options {
    const char *directory;
    struct cli_list extent_directories;
};

extern struct stopped_options stopped_options;

/* The rows of a command that can read a stopped store. */
/* clang-format off */
#define STOPPED_OPTIONS \
    {"--dir", "DIR", "Read this stopped store instead of a server", \
     .text = &stopped_options.directory, .is_path = true}, \
    {"--extent-dir", "DIR", "With --dir: each of its further drives", \
     CLI_LIST(stopped_options.extent_directories), .is_path = true}
/* clang-format on */

enum report { REPORT_STATUS, REPORT_LAYOUTS, REPORT_TENANTS, REPORT_LOOKUPS };

/* These two give JSON for json_decref(), as the calls of libcairn describe it. */
enum cairn_status store_reader_report(struct invocation *run, enum report kind, json_t **report);
enum cairn_status store_reader_explain(struct invocation *run, struct layout *layout,
                                       const struct cairn_chain *chain, int64_t limit_tokens,
                                       json_t **report);

/* After a first report: makes the later calls act for this tenant, whose name they borrow. */
enum cairn_status store_reader_switch_tenant(struct invocation *run, const char *name);

/* Borrows the key's hash. */
struct cairn_object object_of_key(const struct key *key);

/* One layout's objects. All zeros is a closed one. */
struct layout_reader {
    struct layout *layout;
    struct cairn_cache *cache; /* of a server */
    struct keyspace *keyspace; /* of a stopped store */
    uint64_t hit_groups;       /* neither blobs, nor declared to have no objects */
    uint64_t snapshot_groups;  /* those of them that need a snapshot */
};

/* For an entry of REPORT_LAYOUTS. Close it after a failure too. */
enum cairn_status layout_reader_open(struct invocation *run, const json_t *entry,
                                     struct layout_reader *reader);
void layout_reader_close(struct layout_reader *reader);

/* These two fetch a page at a time. The first stops once `*outcome` is not CAIRN_OK. */
enum cairn_status layout_reader_each_object(struct invocation *run,
                                            const struct layout_reader *reader, info_fn *visit,
                                            void *context, const enum cairn_status *outcome);
enum cairn_status layout_reader_each_boundary(struct invocation *run,
                                              const struct layout_reader *reader,
                                              boundary_fn *visit, void *context);

enum cairn_status layout_reader_stat(struct invocation *run, const struct layout_reader *reader,
                                     const struct key *key, struct cairn_info *info, uint64_t *tag);
/* `into` has the object's size. `flags` are cairn_get()'s. */
enum cairn_status layout_reader_read(struct invocation *run, const struct layout_reader *reader,
                                     const struct key *key, struct cairn_segment into,
                                     uint32_t flags);

#endif
