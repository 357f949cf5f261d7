add_library(cairn_tools STATIC common/cli.c common/files.c common/help.c common/output.c)
target_link_libraries(cairn_tools PUBLIC cairn_static cairn_keys)

add_executable(cairnctl
    cairnctl/catalog.c cairnctl/delete.c cairnctl/flush.c cairnctl/get.c cairnctl/keys.c
    cairnctl/layouts.c cairnctl/main.c cairnctl/object.c cairnctl/put.c cairnctl/status.c)
add_executable(cairn-bench
    bench/buffers.c bench/main.c bench/pattern.c bench/prefix.c bench/replay.c bench/samples.c
    bench/trace.c bench/workload.c)

foreach(program cairnctl cairn-bench)
    target_link_libraries(${program} PRIVATE cairn_tools)
    install(TARGETS ${program})
endforeach()

# Not installed: it runs from a checkout, through compare/run.
add_executable(cairn-compare
    bench/pattern.c compare/cairn_side.c compare/figures.c compare/main.c compare/process.c
    compare/rig.c compare/rows_disk.c compare/rows_start.c compare/work.c)
target_link_libraries(cairn-compare PRIVATE cairn_tools dependency::rocksdb)
add_dependencies(cairn-compare cairn-server)
