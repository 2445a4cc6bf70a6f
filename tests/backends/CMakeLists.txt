quire_test(backends quire_backends quire_cpu quire_reference quire_models test_support)
if(QUIRE_CUDA)
  add_dependencies(backends_test quire_cuda)
endif()
