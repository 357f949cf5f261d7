find_path(check_INCLUDE_DIR check.h)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND check_INCLUDE_DIR)
    pkg_check_modules(check QUIET IMPORTED_TARGET check)
endif()
if(NOT check_FOUND)
    message(STATUS "Check or pkg-config is missing, so the unit tests are left out. "
                   "On Debian or Ubuntu: apt install check pkg-config")
    return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(unit_tests)

add_library(unit_runner STATIC unit.c)
target_link_libraries(unit_runner PUBLIC PkgConfig::check cairn_base)
add_library(unit_rig STATIC fake_disk.c rig.c)
target_link_libraries(unit_rig PUBLIC unit_runner cairn_storage)

# Builds test_NAME.c with the libraries that follow. It runs in the repository's root.
function(unit_suite name)
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE unit_runner ${ARGN})
    add_dependencies(unit_tests test_${name})
    add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

unit_suite(store_random unit_rig)
unit_suite(store_ram unit_rig)
unit_suite(store_disk unit_rig)
