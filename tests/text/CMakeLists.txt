add_subdirectory(parsers)
add_subdirectory(template)
add_subdirectory(tokenizer)
