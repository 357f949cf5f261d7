# Not installed: it runs from a checkout, through tools/compare/run.
add_executable(cairn-compare
    ../bench/pattern.c ../bench/samples.c bench_client.c bench_disk.c bench_load.c bench_overload.c
    bench_pack.c bench_peers.c bench_rdma.c bench_replace.c bench_stalls.c bench_start.c contender.c
    figures.c harness.c limits.c main.c mooncake.c peers.c pipelined.c process.c server_process.c
    stall_probe.c stream.c work.c)
target_link_libraries(cairn-compare PRIVATE cairn_tools dependency::rocksdb)
add_dependencies(cairn-compare cairn-server cairnctl slow_disk_double)

add_library(slow_disk_double MODULE slow_disk_double.c)
set_target_properties(slow_disk_double PROPERTIES C_VISIBILITY_PRESET default)
set_source_files_properties(server_process.c PROPERTIES
    COMPILE_DEFINITIONS SLOW_DISK_LIBRARY="$<TARGET_FILE:slow_disk_double>")
