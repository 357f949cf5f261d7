# With -DCAIRN_SANITIZE=fuzzer-no-link,... these are libFuzzer programs; else they are quick tests.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(fuzzers)
add_library(fuzz_mutate OBJECT mutate.c)

function(fuzzer name)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    add_dependencies(fuzzers fuzz_${name})
    if(CAIRN_SANITIZE MATCHES fuzzer)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(fuzz_${name} PRIVATE fuzz_mutate)
        add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
    endif()
endfunction()

fuzzer(frame cairn_wire)
fuzzer(layout cairn_keys)
fuzzer(key cairn_keys)
fuzzer(packed cairn_pack)
fuzzer(record cairn_storage)
fuzzer(auth_file cairn_cluster cairn_wire dependency::inih)
target_sources(fuzz_auth_file PRIVATE
    ${PROJECT_SOURCE_DIR}/server/config/auth_file.c ${PROJECT_SOURCE_DIR}/server/config/ini_file.c
    ${PROJECT_SOURCE_DIR}/server/config/option_types.c)
