add_library(cairn_tools STATIC common/cli.c common/files.c common/help.c common/output.c)
target_link_libraries(cairn_tools PUBLIC cairn_static cairn_keys)

add_executable(cairnctl
    cairnctl/catalog.c cairnctl/delete.c cairnctl/flush.c cairnctl/get.c cairnctl/keys.c
    cairnctl/layouts.c cairnctl/main.c cairnctl/object.c cairnctl/put.c cairnctl/status.c)
add_executable(cairn-bench
    bench/buffers.c bench/crew.c bench/handoff.c bench/main.c bench/pattern.c bench/prefix.c
    bench/rank.c bench/replay.c bench/samples.c bench/trace.c bench/workload.c)

foreach(program cairnctl cairn-bench)
    target_link_libraries(${program} PRIVATE cairn_tools)
    install(TARGETS ${program})
endforeach()
