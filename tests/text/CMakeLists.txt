add_subdirectory(template)
add_subdirectory(tokenizer)
