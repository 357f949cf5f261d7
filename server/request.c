/* A request's way between the threads. */
#include "server/request.h"

void request_fail(struct request *request, enum cairn_status status, const struct error *error)
{
    request->status = status;
    frame_begin(&request->reply);
    write_string(&request->reply, error->text);
}

static void run_codec_step(struct request *request,
                           enum cairn_status (*step)(struct request *request, struct error *error))
{
    ASSERT_OWNER_THREAD(&request->codec->owner);
    struct error error;
    enum cairn_status status = *request->is_abandoned ? CAIRN_OK : step(request, &error);
    if (status != CAIRN_OK)
        request_fail(request, status, &error);
    loop_post(request->origin, &request->task, request->on_return);
}

static void parse(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    run_codec_step(request, request->operation->handler->parse);
}

static void encode(struct task *task)
{
    struct request *request = CONTAINER_OF(task, struct request, task);
    run_codec_step(request, request->operation->handler->encode);
}

void request_parse(struct request *request)
{
    loop_post(request->codec, &request->task, parse);
}

void request_return(struct request *request)
{
    const struct op_handler *handler = request->operation->handler;
    if (request->status == CAIRN_OK && handler->encode &&
        (!handler->needs_encode || handler->needs_encode(request)))
        loop_post(request->codec, &request->task, encode);
    else
        loop_post(request->origin, &request->task, request->on_return);
}
