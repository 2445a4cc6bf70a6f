quire_library(engine PUBLIC quire_program)
