# The parser is a library of its own, so that its tests need no engine.
add_subdirectory(flags)

file(GLOB sources CONFIGURE_DEPENDS *.cpp bench/*.cpp bench/serve/*.cpp)
add_executable(quire ${sources})
target_link_libraries(quire PRIVATE quire_flags quire_serving quire_server)

install(TARGETS quire)
if(QUIRE_CUDA)
  add_dependencies(quire quire_cuda)
  install(TARGETS quire_cuda DESTINATION lib)
endif()
