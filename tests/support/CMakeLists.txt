# What the Python tests need in C.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(peer peer.c)
target_link_libraries(peer PRIVATE cairn_static cairn_base)
target_link_options(peer PRIVATE
    LINKER:--wrap=send,--wrap=sendmsg,--wrap=recvmsg,--wrap=SSL_write_ex,--wrap=SSL_read_ex)

add_library(disk_double MODULE disk_double.c)
set_target_properties(disk_double PROPERTIES C_VISIBILITY_PRESET default)

add_library(clock_double MODULE clock_double.c)
set_target_properties(clock_double PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(clock_double PRIVATE ${CMAKE_DL_LIBS})

if(TARGET unit_runner)
    add_executable(queue-suite queue_suite.c)
    target_link_libraries(queue-suite PRIVATE cairn_static unit_runner)
endif()

if(verbs_INCLUDE_DIR AND rdmacm_INCLUDE_DIR)
    add_library(verbs_double MODULE verbs_double.c)
    target_include_directories(verbs_double SYSTEM PRIVATE
        ${verbs_INCLUDE_DIR} ${rdmacm_INCLUDE_DIR})
    target_link_libraries(verbs_double PRIVATE ${CMAKE_DL_LIBS})
endif()

add_executable(confine confine.c)
