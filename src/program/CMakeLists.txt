quire_library(program PUBLIC quire_base)
