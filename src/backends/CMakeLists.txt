add_subdirectory(reference)
add_subdirectory(cpu)
if(QUIRE_CUDA)
  add_subdirectory(cuda)
endif()

add_library(quire_backends STATIC select.cpp)
target_link_libraries(quire_backends PUBLIC quire_program PRIVATE quire_cpu ${CMAKE_DL_LIBS})
