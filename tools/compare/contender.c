/* The field of contenders, and Cairn as one of them. */
#include "tools/compare/contender.h"

#include "tools/compare/cairn_side.h"

#include <assert.h>
#include <signal.h>
#include <stdlib.h>

void field_add(struct field *field, struct contender *contender)
{
    assert(field->count < CONTENDERS_MAX);
    field->contenders[field->count++] = contender;
}

void field_adopt(struct field *field, struct process process)
{
    assert(field->process_count < FIELD_PROCESSES_MAX);
    field->processes[field->process_count++] = process;
}

void field_close(struct field *field)
{
    for (size_t i = 0; i < field->count; i++) {
        field->contenders[i]->close(field->contenders[i]);
        free(field->contenders[i]);
    }
    while (field->process_count > 0)
        process_stop(&field->processes[--field->process_count], SIGKILL);
}

struct cairn_contender {
    struct contender contender;
    struct user user;
};

static uint64_t perform(struct contender *contender, enum action action)
{
    const struct user *user = &CONTAINER_OF(contender, struct cairn_contender, contender)->user;
    switch (action) {
    case ACTION_STORE:
        return user_store(user);
    case ACTION_RESTORE:
        return user_restore(user);
    case ACTION_EXISTS:
        return user_call(user, cairn_exists, NULL, user->work->objects, user->work->count);
    case ACTION_LOOKUP:
        return user_lookup(user);
    default:
        user_purge(user);
        return 0;
    }
}

static void close_cairn(struct contender *contender)
{
    user_close(&CONTAINER_OF(contender, struct cairn_contender, contender)->user);
}

static void enter_address(struct field *field, const char *who, const char *address)
{
    struct cairn_contender *cairn = allocate(1, sizeof *cairn);
    cairn->contender = (struct contender){who, text_of("defaults"), perform, close_cairn};
    cairn->user = user_connect(address, field->work, 0);
    field_add(field, &cairn->contender);
}

void enter_cairn(struct field *field)
{
    struct server server = {ram_for(field->work)};
    server_start(&server);
    field_adopt(field, server.process);
    enter_address(field, "Cairn unix:", server.local.text);
    enter_address(field, "Cairn tcp://", server.remote.text);
}
