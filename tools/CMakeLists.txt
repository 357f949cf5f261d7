add_library(cairn_tools STATIC common/cli.c common/files.c common/layout_entries.c common/output.c
    common/caveats.c)
target_link_libraries(cairn_tools PUBLIC cairn_static cairn_keys cairn_cluster cairn_wire)

add_executable(cairnctl
    cairnctl/catalog.c cairnctl/coverage.c cairnctl/delete.c cairnctl/doctor.c cairnctl/doctor_gpu.c
    cairnctl/doctor_machine.c cairnctl/doctor_rdma.c cairnctl/doctor_server.c cairnctl/explain.c
    cairnctl/tokenizer.c
    cairnctl/flush.c cairnctl/tree_copy.c cairnctl/get.c cairnctl/hash_prefix.c cairnctl/keys.c cairnctl/layouts.c
    cairnctl/main.c cairnctl/misses.c cairnctl/named_pins.c cairnctl/object.c cairnctl/prompt.c cairnctl/put.c
    cairnctl/chain_root_check.c cairnctl/top_sample.c cairnctl/scopes.c cairnctl/store_reader.c cairnctl/status.c
    cairnctl/tenant_purge.c
    cairnctl/top.c cairnctl/tree.c cairnctl/usable_objects.c cairnctl/usage.c cairnctl/verify.c
    cairnctl/record.c cairnctl/trace_writer.c cairnctl/vllm_key.c cairnctl/members.c cairnctl/drain.c)
# cairn_with_copy comes first, and so provides all of libcairn.
target_link_libraries(cairnctl PRIVATE cairn_with_copy cairn_pack cairn_static cairn_reports cairn_rdma)
add_executable(cairn-bench
    bench/buffers.c bench/child_processes.c bench/engine.c bench/handoff.c bench/main.c bench/pattern.c bench/plot.c
    bench/prefix.c bench/rank.c bench/replay.c bench/samples.c bench/simulated_disk.c bench/simulation.c bench/sweep.c
    bench/json_stream.c bench/layout_source.c bench/spread.c bench/spread_model.c bench/trace.c bench/workload.c)
target_link_libraries(cairn-bench PRIVATE cairn_static cairn_storage)

foreach(program cairnctl cairn-bench)
    target_link_libraries(${program} PRIVATE cairn_tools)
endforeach()
if(NOT SKBUILD)
    add_subdirectory(compare)
endif()
