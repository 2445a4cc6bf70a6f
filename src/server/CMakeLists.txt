quire_library(server
  PUBLIC quire_serving
  PRIVATE Boost::headers CURL::libcurl OpenSSL::SSL PkgConfig::prometheus)
