quire_library(server
  PUBLIC quire_serving
  PRIVATE Boost::headers CURL::libcurl OpenSSL::SSL PkgConfig::prometheus ZLIB::ZLIB)

# The files of the page, as raw string literals.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(file ${page_files})
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT page/${name}.inc CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()
set_source_files_properties(page.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/page)
