add_library(quire_session STATIC mailbox.cpp parameters.cpp session.cpp)
target_link_libraries(quire_session PUBLIC quire_engine_flags)

add_library(quire_shared SHARED llm.cpp)
add_library(Quire::Quire ALIAS quire_shared)
target_link_libraries(quire_shared PRIVATE quire_session)
target_link_options(quire_shared PRIVATE LINKER:--exclude-libs,ALL)
target_compile_features(quire_shared INTERFACE cxx_std_17)
target_include_directories(quire_shared PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(quire_shared PROPERTIES
  OUTPUT_NAME quire
  EXPORT_NAME Quire
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
