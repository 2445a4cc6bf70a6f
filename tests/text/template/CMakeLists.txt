add_executable(template_probe template_probe.cpp)
target_link_libraries(template_probe PRIVATE quire_text)
target_compile_options(template_probe PRIVATE -O1)
