quire_test(hub quire_hub)

add_executable(resolve_model resolve_model.cpp)
target_link_libraries(resolve_model PRIVATE quire_hub)

add_executable(read_checkpoint read_checkpoint.cpp)
target_link_libraries(read_checkpoint PRIVATE quire_hub)
