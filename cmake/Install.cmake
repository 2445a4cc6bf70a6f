# What `cmake --install` puts under a prefix, or under pip what goes into the wheel.

if(SKBUILD)
  set(programs quire/bin)
  set(libraries quire)
  set(documents quire/licenses)
  install(TARGETS _native DESTINATION quire)
else()
  set(programs bin)
  set(libraries lib)
  set(documents share/doc/quire)
  install(TARGETS quire_shared EXPORT Quire DESTINATION lib)
  install(DIRECTORY include/ DESTINATION include)
  install(EXPORT Quire NAMESPACE Quire:: FILE QuireConfig.cmake DESTINATION lib/cmake/Quire)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(QuireConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/QuireConfigVersion.cmake DESTINATION lib/cmake/Quire)
endif()

install(TARGETS quire DESTINATION ${programs})
get_property(modules GLOBAL PROPERTY quire_modules)
install(TARGETS ${modules} DESTINATION ${libraries})
install(FILES LICENSE DESTINATION ${documents})
install(FILES ${xgrammar_SOURCE_DIR}/LICENSE ${xgrammar_SOURCE_DIR}/NOTICE DESTINATION ${documents}/xgrammar)

if(QUIRE_CUDA)
  install(TARGETS quire_cuda DESTINATION ${libraries})
  if(SKBUILD)
    # Where NVIDIA's wheels put cuBLAS 13 and 12, and NCCL.
    set_target_properties(quire_cuda PROPERTIES
      INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cublas/lib;$ORIGIN/../nvidia/nccl/lib")
  endif()
endif()
