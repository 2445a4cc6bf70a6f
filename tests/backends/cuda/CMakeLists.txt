if(NOT QUIRE_CUDA)
  return()
endif()
find_package(CUDAToolkit REQUIRED)

quire_test(cuda quire_backends quire_reference quire_models CUDA::toolkit)
# The module exports nothing but its entry point, and planning a batch needs no GPU.
target_sources(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/cuda/batch.cpp)
add_dependencies(cuda_test quire_cuda)
