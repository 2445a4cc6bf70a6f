quire_library(flags PUBLIC quire_base PRIVATE quire_hub PkgConfig::yaml)
