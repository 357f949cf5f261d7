/* One way to keep a work's objects: a store with its client and settings, or a limit. */
#ifndef CAIRN_TOOLS_COMPARE_CONTENDER_H
#define CAIRN_TOOLS_COMPARE_CONTENDER_H

#include "tools/compare/process.h"
#include "tools/compare/work.h"

#define CONTENDERS_MAX 128
#define FIELD_PROCESSES_MAX 16

enum action {
    ACTION_CLEAR,
    ACTION_STORE,   /* from the work's buffers */
    ACTION_RESTORE, /* into them */
    ACTION_EXISTS,  /* an answer for each key */
    ACTION_LOOKUP,  /* only as much as the hit rule needs */
};

/* The first member of an allocation. */
struct contender {
    const char *who;
    struct text setting;
    /* Returns the time that it took. Dies unless every object was there. */
    uint64_t (*perform)(struct contender *contender, enum action action);
    void (*close)(struct contender *contender);
    bool is_limit; /* it allocates nothing, and needs no warming up */
};

/* All that contend for one work, and their servers. */
struct field {
    const struct work *work;
    bool is_for_keys; /* only ACTION_EXISTS and ACTION_LOOKUP will be timed */
    struct contender *contenders[CONTENDERS_MAX];
    size_t count;
    struct process processes[FIELD_PROCESSES_MAX];
    size_t process_count;
};

void field_add(struct field *field, struct contender *contender);
/* The field stops it at its end. */
void field_adopt(struct field *field, struct process process);
void field_close(struct field *field);

/* Each enters one contender for every setting that could be its best, or notes why it cannot. */
void enter_cairn(struct field *field);
void enter_copy(struct field *field);
void enter_socket(struct field *field);
void enter_valkey(struct field *field);
void enter_memcached(struct field *field);
void enter_mooncake(struct field *field);

#endif
