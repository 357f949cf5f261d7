/* A named pin on the wire. It starts with its length, so that later versions can add fields. */
#include "wire/named_pins.h"

#include "keys/named_pin.h"
#include "wire/objects.h"

#define FIXED_BYTES 41

void write_named_pin(struct writer *out, const struct cairn_named_pin *pin)
{
    struct cairn_chain boundaries = {pin->boundaries, pin->hash_bytes, pin->boundary_count};
    write_u16(out, (uint16_t)(FIXED_BYTES + strlen(pin->name) +
                              (size_t)pin->hash_bytes * pin->boundary_count));
    write_string(out, pin->name);
    write_u32(out, pin->tokens);
    write_u32(out, pin->remaining_s);
    write_u64(out, pin->expires_at_s);
    write_u64(out, pin->objects);
    write_u64(out, pin->bytes);
    write_chain(out, &boundaries);
}

void read_named_pin(struct reader *in, struct cairn_named_pin *pin)
{
    struct reader fields = reader_of(read_raw(in, read_u16(in)));
    struct slice name = read_string(&fields);
    struct cairn_chain boundaries = {0};
    *pin = (struct cairn_named_pin){0};
    pin->tokens = read_u32(&fields);
    pin->remaining_s = read_u32(&fields);
    pin->expires_at_s = read_u64(&fields);
    pin->objects = read_u64(&fields);
    pin->bytes = read_u64(&fields);
    read_chain(&fields, &boundaries);
    if (fields.failed || !name.data || pin_name_check(name, &(struct error){{0}}) != CAIRN_OK ||
        boundaries.count == 0 || boundaries.count > CAIRN_PIN_BOUNDARIES_MAX) {
        reader_fail(in);
        return;
    }
    memcpy(pin->name, name.data, name.bytes);
    pin->hash_bytes = (uint8_t)boundaries.hash_bytes;
    pin->boundary_count = (uint8_t)boundaries.count;
    memcpy(pin->boundaries, boundaries.hashes, (size_t)boundaries.count * boundaries.hash_bytes);
}
