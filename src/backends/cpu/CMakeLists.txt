quire_library(cpu PUBLIC quire_program)

# No file gets -m flags: kernels/target.h says why.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${kernels} packed_matrix.cpp transpose.cpp PROPERTIES COMPILE_OPTIONS -O3)
