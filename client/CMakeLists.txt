# Each folder includes only those that come before it here.
add_library(cairn_client STATIC
    call/call.c call/call_pool.c call/liveness.c
    memory/dma.c memory/gpu_packing.c memory/mapping.c memory/memory_registry.c memory/packing.c
    memory/staging.c
    net/address_check.c net/client_secret.c net/connection.c net/credentials.c net/dial.c
    net/pipeline.c
    transport/mapped.c transport/rails.c transport/rdma.c transport/routes.c transport/stream.c
    transport/transport.c
    api/batches.c api/buffers.c api/cache.c api/calls.c api/client.c api/dispatch.c api/id_history.c
    api/lookup.c api/pending_puts.c api/queue.c api/receipts.c api/registration.c
    api/removal_pages.c
    single/awaits.c single/flush.c single/heartbeat.c single/objects.c single/reports.c single/rpc.c
    single/packed_slice.c single/session.c single/single.c single/transfer.c
    single/feed_watches.c single/removal_feed.c
    cluster/absences.c cluster/admission.c cluster/awaits.c cluster/cluster.c cluster/copy_prefix.c
    cluster/discovery.c cluster/fanout.c cluster/flush.c cluster/known_forks.c
    cluster/listings.c cluster/locate_objects.c
    cluster/lookup.c cluster/members.c cluster/merge_reports.c cluster/peers.c cluster/probe_chain.c
    cluster/reads.c cluster/removals.c cluster/reports.c cluster/writes.c
    cluster/missing_members.c cluster/removal_feed.c
    api/named_pins.c single/named_pins.c cluster/named_pins.c
    connect.c)
target_link_libraries(cairn_client PUBLIC cairn_pack cairn_wire cairn_rdma cairn_cluster)

# Both forms of libcairn are one object in which only the cairn_* names are global, so that nothing
# in a program can collide with our inner ones.
set(parts cairn_client cairn_cluster cairn_wire cairn_rdma cairn_gpu cairn_pack cairn_keys
    cairn_base)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
add_custom_command(OUTPUT libcairn.o
    COMMAND ${CMAKE_LINKER} -r --whole-archive ${archives} -o libcairn.o
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden libcairn.o
    DEPENDS ${parts})
add_custom_target(cairn_object DEPENDS libcairn.o)

# cairnctl has its own such object, with the code of drain and copy, which no engine needs.
if(NOT CAIRN_CLIENT_ONLY)
    add_library(cairn_copy STATIC copy/drain.c copy/inventory.c copy/job.c copy/leaver.c
        copy/item.c copy/pass.c copy/pins.c copy/route.c copy/site.c copy/targets.c copy/warm.c)
    target_link_libraries(cairn_copy PUBLIC cairn_client)
    add_custom_command(OUTPUT libcairn_with_copy.o
        COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:cairn_copy> ${archives}
            -o libcairn_with_copy.o
        COMMAND ${CMAKE_OBJCOPY} --localize-hidden libcairn_with_copy.o
        DEPENDS cairn_copy ${parts})
    add_library(cairn_with_copy STATIC libcairn_with_copy.o)
    set_target_properties(cairn_with_copy PROPERTIES LINKER_LANGUAGE C)
endif()

add_library(cairn SHARED libcairn.o)
add_library(cairn_static STATIC libcairn.o)
foreach(library cairn cairn_static)
    add_dependencies(${library} cairn_object)
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE
        dependency::ssl dependency::crypto dependency::jansson dependency::xxhash
        $<TARGET_NAME_IF_EXISTS:dependency::curl> Threads::Threads ${CMAKE_DL_LIBS})
    set_target_properties(${library} PROPERTIES
        LINKER_LANGUAGE C OUTPUT_NAME cairn ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()
set_target_properties(cairn PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_link_options(cairn PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libcairn.map)

if(SKBUILD)
    # A wheel cannot hold symbolic links, so the library has its plain name alone.
    set_property(TARGET cairn PROPERTY VERSION)
    set_property(TARGET cairn PROPERTY SOVERSION)
    install(TARGETS cairn LIBRARY DESTINATION cairnkv)
    install(FILES ${PROJECT_SOURCE_DIR}/include/cairn.h DESTINATION cairnkv)
else()
    install(TARGETS cairn EXPORT cairn INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(TARGETS cairn_static)
    install(FILES ${PROJECT_SOURCE_DIR}/include/cairn.h TYPE INCLUDE)
endif()
