add_library(cairn_keys STATIC
    batch.c chain.c json_input.c fingerprint.c hit.c key.c layout.c named_pin.c sizes.c tag.c
    prompt_chain.c sglang_chain.c vllm_chain.c)
target_link_libraries(cairn_keys
    PUBLIC cairn_base dependency::crypto dependency::jansson dependency::xxhash)
