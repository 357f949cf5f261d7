/* The frame around every request and reply. */
#include "wire/frame.h"

void frame_begin(struct writer *frame)
{
    frame->bytes = 0;
    frame->failed = false;
    write_raw(frame, &(struct frame_header){0}, sizeof(struct frame_header));
}

bool frame_end(struct writer *frame, struct frame_header header)
{
    if (frame->failed || frame->bytes - sizeof header > FRAME_BODY_BYTES_MAX)
        return false;
    header.body_bytes = (uint32_t)(frame->bytes - sizeof header);
    memcpy(frame->data, &header, sizeof header);
    return true;
}
