quire_library(models PUBLIC quire_program PRIVATE quire_hub)
set_source_files_properties(random_weights.cpp PROPERTIES COMPILE_OPTIONS -O3)
