add_library(cairn_tools STATIC common/cli.c common/files.c common/help.c common/output.c)
target_link_libraries(cairn_tools PUBLIC cairn_static cairn_keys cairn_cluster)

add_executable(cairnctl
    cairnctl/catalog.c cairnctl/delete.c cairnctl/flush.c cairnctl/get.c cairnctl/keys.c
    cairnctl/layouts.c cairnctl/main.c cairnctl/object.c cairnctl/put.c cairnctl/status.c
    cairnctl/verify.c)
target_sources(cairnctl PRIVATE
    cairnctl/coverage.c cairnctl/explain.c cairnctl/forest.c cairnctl/misses.c cairnctl/prompt.c
    cairnctl/roots.c cairnctl/scopes.c cairnctl/source.c cairnctl/tree.c cairnctl/usability.c
    cairnctl/usage.c cairnctl/vllm_key.c)
target_sources(cairnctl PRIVATE cairnctl/members.c)
target_link_libraries(cairnctl PRIVATE cairn_static cairn_storage)
add_executable(cairn-bench
    bench/buffers.c bench/crew.c bench/handoff.c bench/main.c bench/pattern.c bench/plot.c
    bench/prefix.c bench/rank.c bench/replay.c bench/samples.c bench/simulation.c bench/sweep.c
    bench/spread.c bench/spread_model.c bench/trace.c bench/workload.c)
target_link_libraries(cairn-bench PRIVATE cairn_static cairn_storage)

foreach(program cairnctl cairn-bench)
    target_link_libraries(${program} PRIVATE cairn_tools)
    install(TARGETS ${program})
endforeach()

# Not installed: it runs from a checkout, through compare/run.
add_executable(cairn-compare
    bench/pattern.c bench/samples.c compare/cairn_side.c compare/contender.c compare/figures.c
    compare/limits.c compare/main.c compare/mooncake.c compare/peers.c compare/pipelined.c
    compare/process.c compare/rig.c compare/rows_disk.c compare/rows_load.c compare/rows_race.c
    compare/rows_rdma.c compare/rows_start.c compare/stream.c compare/work.c)
target_link_libraries(cairn-compare PRIVATE cairn_tools dependency::rocksdb)
add_dependencies(cairn-compare cairn-server)
