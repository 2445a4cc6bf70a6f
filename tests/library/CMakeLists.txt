quire_test(library quire_shared)
target_compile_definitions(library_test PRIVATE QUIRE_SHAPE="${PROJECT_SOURCE_DIR}/bench/shapes/tiny")
