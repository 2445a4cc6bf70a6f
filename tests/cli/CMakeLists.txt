quire_test(flags quire_flags)

add_executable(draft_probe draft_probe.cpp)
target_link_libraries(draft_probe PRIVATE quire_engine_flags test_support)
