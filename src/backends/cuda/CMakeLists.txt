if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(EXISTS /dev/nvidiactl OR EXISTS /dev/dxg)
    set(architectures native)
  else()
    set(architectures "80-real;90")  # With PTX, which later GPUs compile when they load it.
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures to build for")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12.4 REQUIRED)

# CMake 3.25.1 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cu)
add_library(quire_cuda MODULE ${sources})
target_link_libraries(quire_cuda PRIVATE quire_program CUDA::cudart_static CUDA::cublasLt)
target_compile_options(quire_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
if(QUIRE_WERROR)
  target_compile_options(quire_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
set_target_properties(quire_cuda PROPERTIES
  CUDA_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
