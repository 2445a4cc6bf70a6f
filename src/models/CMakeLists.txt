quire_library(models PUBLIC quire_program quire_hub quire_media)
file(GLOB converters CONFIGURE_DEPENDS quantized/*.cpp)
set_source_files_properties(random_weights.cpp ${converters} PROPERTIES COMPILE_OPTIONS -O3)
