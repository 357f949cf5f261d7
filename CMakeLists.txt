cmake_minimum_required(VERSION 3.22)

file(STRINGS client/include/cairn.h version_line REGEX "^#define CAIRN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(cairn VERSION ${version} LANGUAGES C)

option(CAIRN_CLIENT_ONLY "Build libcairn alone, which needs no RocksDB" OFF)
option(CAIRN_TESTS "Build the unit tests where Check is installed" ON)
option(CAIRN_WERROR "Treat warnings as errors" OFF)
set(CAIRN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(base)
add_subdirectory(keys)
add_subdirectory(wire)
add_subdirectory(rdma)
add_subdirectory(client)
if(NOT CAIRN_CLIENT_ONLY)
    add_subdirectory(storage)
    add_subdirectory(server)
endif()
