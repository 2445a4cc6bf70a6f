add_library(test_parrot STATIC parrot.cpp)
target_include_directories(test_parrot PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_parrot PUBLIC quire_serving)

quire_test(serving test_parrot)
target_sources(serving_test PRIVATE fixture.cpp)
