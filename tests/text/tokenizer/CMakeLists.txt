add_executable(tokenizer_probe tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE quire_text Threads::Threads)
