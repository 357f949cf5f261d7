/* The names of pins, and how far their objects reach. */
#include "keys/named_pin.h"

#include "base/text.h"

enum cairn_status pin_name_check(struct slice name, struct error *error)
{
    char text[CAIRN_PIN_NAME_BYTES_MAX + 1] = "";
    if (name.bytes > 0 && name.bytes < sizeof text)
        memcpy(text, name.data, name.bytes);
    if (*text && strlen(text) == name.bytes && text_is_printable(text))
        return CAIRN_OK;
    return FAIL(error, CAIRN_INVALID,
                "a pin's name is 1 to %d bytes of UTF-8 without control characters",
                CAIRN_PIN_NAME_BYTES_MAX);
}

uint64_t pin_last_token(const struct layout *layout, uint32_t tokens)
{
    uint64_t last = tokens;
    for (const struct group *group = layout->groups; group < layout->groups + layout->group_count;
         group++) {
        uint64_t end = (uint64_t)tokens + group->need.lookahead_tokens;
        last =
            MAX(last, group->need.form == NEED_PREFIX ? round_up(end, group->block_tokens) : end);
    }
    return last;
}
