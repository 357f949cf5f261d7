if(verbs_INCLUDE_DIR)
    add_library(send_queue_double MODULE double/send_queue.c)
    set_target_properties(send_queue_double PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    target_include_directories(send_queue_double SYSTEM PRIVATE ${verbs_INCLUDE_DIR})
    target_link_libraries(send_queue_double PRIVATE ${CMAKE_DL_LIBS})
endif()

# The tests use NVIDIA's own header, so that they check the declarations in gpu/cuda_api.h.
find_path(cuda_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include)
if(cuda_INCLUDE_DIR)
    file(STRINGS ${cuda_INCLUDE_DIR}/cuda.h has_batches REGEX "CUmemcpyAttributes")
endif()
if(NOT has_batches)
    message(STATUS "The GPU tests are left out: they need cuda.h of CUDA 12.8 or later")
    return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
include_directories(SYSTEM ${cuda_INCLUDE_DIR})
# The programs are linked against the double, but find it only through LD_LIBRARY_PATH. Without
# that they run on the real driver.
set(CMAKE_SKIP_BUILD_RPATH ON)
set(double_directory ${CMAKE_CURRENT_BINARY_DIR}/cuda-double)

add_library(cuda_double SHARED
    double/copies.c double/driver.c double/kernel.c double/memory.c double/nics.c double/streams.c)
set_target_properties(cuda_double PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${double_directory})
target_link_libraries(cuda_double PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_library(gpu_support STATIC api_check.c devices.c server.c)
target_link_libraries(gpu_support PUBLIC cairn_static cuda_double Threads::Threads ${CMAKE_DL_LIBS})

add_executable(gpu-suite
    main.c rig.c test_bytes.c test_faults.c test_kernel.c test_order.c test_packed.c
    test_page_lock.c test_transports.c)
target_link_libraries(gpu-suite PRIVATE gpu_support cairn_gpu dependency::jansson)
add_executable(gpu-bench bench.c)
target_link_libraries(gpu-bench PRIVATE gpu_support)
add_custom_target(gpu_tests DEPENDS gpu-suite gpu-bench cairn cairn-server)

function(add_double_test name version)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
        "LD_LIBRARY_PATH=${double_directory};CAIRN_BUILD=${PROJECT_BINARY_DIR};CUDA_DOUBLE_VERSION=${version}")
endfunction()

add_double_test(gpu_driver_13 13000 gpu-suite)
# The versions differ only in how a batch of copies is issued, which every transport does alike.
add_double_test(gpu_driver_12.8 12080 gpu-suite mapped/)
add_double_test(gpu_driver_12.0 12000 gpu-suite mapped/)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
    pkg_check_modules(check QUIET IMPORTED_TARGET check)
endif()
if(verbs_INCLUDE_DIR)
    target_sources(cuda_double PRIVATE double/verbs.c)
    target_include_directories(cuda_double SYSTEM PRIVATE ${verbs_INCLUDE_DIR})
endif()
if(verbs_INCLUDE_DIR AND check_FOUND)
    add_executable(test_double_rules double/test_rules.c)
    target_link_libraries(test_double_rules PRIVATE gpu_support PkgConfig::check)
    add_double_test(gpu_double_rules 13000 test_double_rules)
endif()
