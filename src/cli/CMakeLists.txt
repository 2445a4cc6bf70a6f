# The parser is a library of its own, so that its tests need no engine.
add_subdirectory(flags)

# The flags that src/library takes too.
set(shared adapter_flags.cpp engine_flags.cpp media_flags.cpp parallel_flags.cpp
  pooling_flags.cpp request_flags.cpp speculation_flags.cpp transfer_flags.cpp)
add_library(quire_engine_flags STATIC ${shared})
target_link_libraries(quire_engine_flags PUBLIC quire_flags quire_server)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  *.cpp bench/*.cpp bench/serve/*.cpp)
list(REMOVE_ITEM sources ${shared})
add_executable(quire ${sources})
target_link_libraries(quire PRIVATE quire_engine_flags)
add_dependencies(quire quire_modules)
if(QUIRE_CUDA)
  add_dependencies(quire quire_cuda)
endif()
