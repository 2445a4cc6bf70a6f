if(NOT QUIRE_CUDA)
  return()
endif()

quire_test(cuda quire_backends quire_reference quire_models quire_cuda_core)
add_dependencies(cuda_test quire_cuda)

add_executable(time_tilings time_tilings.cpp)
target_include_directories(time_tilings PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(time_tilings PRIVATE quire_cuda_core)
