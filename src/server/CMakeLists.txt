quire_library(server
  PUBLIC quire_serving
  PRIVATE Boost::headers PkgConfig::prometheus)
