quire_library(base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE spdlog::spdlog OpenSSL::Crypto ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS -O3)
