# The CPU back end and its tests, cross-compiled for 64-bit Arm and run under qemu-user. It is a
# project of its own, so that it needs no library built for Arm. ./run arm drives it.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(QuireOnArm LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}cmake/Toolchain.cmake)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL SYSTEM)

file(GLOB_RECURSE product CONFIGURE_DEPENDS ${root}src/backends/cpu/*.cpp ${root}src/program/*.cpp)
list(REMOVE_ITEM product ${root}src/program/media.cpp) # It hashes, which needs OpenSSL.
foreach(name affinity dtype error machine module thread_pool)
  list(APPEND product ${root}src/base/${name}.cpp)
endforeach()
file(GLOB kernels CONFIGURE_DEPENDS ${root}src/backends/cpu/kernels/*.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O3)
set(tests attention linear quantized scan)
list(TRANSFORM tests REPLACE .+ ${root}tests/backends/cpu/\\0_test.cpp)

add_executable(cpu_test ${product} ${tests})
target_include_directories(cpu_test PRIVATE ${root}src ${root}tests)
target_compile_definitions(cpu_test PRIVATE FMT_HEADER_ONLY)
target_link_libraries(cpu_test PRIVATE GTest::gmock_main -static)
