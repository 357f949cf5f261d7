add_library(cairn_keys STATIC
    batch.c chain.c json_input.c fingerprint.c hit.c key.c layout.c named_pin.c sizes.c tag.c)
target_link_libraries(cairn_keys
    PUBLIC cairn_base dependency::crypto dependency::jansson dependency::xxhash)
