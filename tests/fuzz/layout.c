/* A layout's JSON. Its normal form, which the store records, must give the same layout. */
#include "keys/layout.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct layout *layout;
    struct layout *again;
    struct error error;
    if (layout_parse((const char *)data, bytes, &layout, &error) != CAIRN_OK)
        return 0;
    assert(layout->group_count <= LAYOUT_GROUPS_MAX && layout->slot_count <= LAYOUT_SLOTS_MAX);
    assert(layout_parse(layout->json, strlen(layout->json), &again, &error) == CAIRN_OK);
    assert(strcmp(layout->fingerprint_hex, again->fingerprint_hex) == 0);
    assert(strcmp(layout->json, again->json) == 0);
    layout_free(layout);
    layout_free(again);
    return 0;
}
