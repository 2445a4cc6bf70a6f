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

set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
if(QUIRE_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cu kernels/hopper/*.cpp)
list(FILTER sources EXCLUDE REGEX /module.cpp$)
add_library(quire_cuda_core STATIC ${sources})
set_source_files_properties(band_packing.cpp PROPERTIES COMPILE_OPTIONS -O3)

# These use instructions that only sm_90a has, and are called on no other GPU.
file(GLOB hopper_sources CONFIGURE_DEPENDS kernels/hopper/*.cu)
add_library(quire_cuda_hopper OBJECT ${hopper_sources})
set_target_properties(quire_cuda_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_link_libraries(quire_cuda_hopper PRIVATE quire_program Boost::headers)

target_link_libraries(quire_cuda_core
  PUBLIC quire_program CUDA::cudart_static CUDA::cublasLt PRIVATE quire_cuda_hopper ${CMAKE_DL_LIBS})

add_library(quire_cuda MODULE module.cpp)
target_link_libraries(quire_cuda PRIVATE quire_cuda_core)
set_target_properties(quire_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
