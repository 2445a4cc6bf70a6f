set(missing)

# Each takes the Debian package that has the library, and then the arguments of its search.
macro(require_package debian name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing ${debian})
  endif()
endmacro()

macro(require_module debian name module)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  if(NOT ${name}_FOUND)
    list(APPEND missing ${debian})
  endif()
endmacro()

cmake_host_system_information(RESULT codename QUERY DISTRIB_VERSION_CODENAME)
set(boost libboost-dev)
if(codename STREQUAL bookworm)
  set(boost libboost1.81-dev)  # Its default is too old for coroutines.
endif()

find_package(Threads REQUIRED)
require_package(${boost} Boost 1.81 CONFIG)
require_package(libcurl4-openssl-dev CURL 7.87)
require_package(libssl-dev OpenSSL)
require_package(pkg-config PkgConfig)
require_package(libfmt-dev fmt)
require_package(nlohmann-json3-dev nlohmann_json 3.11)
require_package(libspdlog-dev spdlog)
require_module(libpcre2-dev pcre2 libpcre2-8)
require_module(prometheus-cpp-dev prometheus prometheus-cpp-core)
require_module(libutf8proc-dev utf8proc libutf8proc)
require_module(libyaml-cpp-dev yaml yaml-cpp)
if(missing)
  quire_report_missing(${missing})
endif()

# One device needs none of these. Each makes a module, if it is there.
find_library(gloo_LIBRARY gloo)
find_path(gloo_HEADERS gloo/allgather.h)
if(gloo_LIBRARY AND gloo_HEADERS)
  set(gloo_FOUND TRUE)
endif()
pkg_check_modules(ucx QUIET IMPORTED_TARGET ucx>=1.13)
pkg_check_modules(zmq QUIET IMPORTED_TARGET libzmq)

include(${CMAKE_CURRENT_LIST_DIR}/XGrammar.cmake)
