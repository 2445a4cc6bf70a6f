cmake_minimum_required(VERSION 3.25)
project(Quire VERSION 0.1.0 LANGUAGES NONE)

include(cmake/Compilers.cmake)

option(QUIRE_CUDA "Build the CUDA back end" ${cuda_by_default})
option(QUIRE_PYTHON "Build the Python module (needs nanobind)" OFF)
option(QUIRE_TESTS "Build the tests" OFF)
option(QUIRE_FUZZ "Build the libFuzzer programs (needs Clang)" OFF)
option(QUIRE_WERROR "Treat compiler warnings as errors" OFF)
set(QUIRE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(src)
include(cmake/Install.cmake)
if(QUIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
