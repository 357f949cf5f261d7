# Compiler settings for every target.
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Assertions guard against wrong bytes, so they stay on in every build.
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
string(REPLACE "-DNDEBUG" "" CMAKE_C_FLAGS_${build_type} "${CMAKE_C_FLAGS_${build_type}}")

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
    -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla
    -Wno-missing-field-initializers -fstack-protector-strong
    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
# A function that this machine's libraries lack must fail the build, and not a later import. Clang
# leaves a sanitizer's runtime out of shared libraries, for the program to bring.
add_compile_options(-Werror=implicit-function-declaration)
if(NOT (CAIRN_SANITIZE AND CMAKE_C_COMPILER_ID MATCHES Clang))
    add_link_options(LINKER:--no-undefined)
endif()
if(CAIRN_WERROR)
    add_compile_options(-Werror)
endif()
if(CAIRN_SANITIZE)
    add_compile_options(-fsanitize=${CAIRN_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    # A report needs only line numbers, and this halves the build's time.
    add_compile_options("$<$<CONFIG:RelWithDebInfo>:-O1;-g1>")
    add_link_options(-fsanitize=${CAIRN_SANITIZE})
endif()
