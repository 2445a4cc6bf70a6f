quire_test(hub quire_hub)

add_executable(resolve_model resolve_model.cpp)
target_link_libraries(resolve_model PRIVATE quire_hub)
