quire_test(server quire_server)
target_compile_definitions(server_test PRIVATE QUIRE_API_PAGE="${PROJECT_SOURCE_DIR}/docs/api.md")

set(cli ${PROJECT_SOURCE_DIR}/src/cli)
add_executable(parrot_server parrot_server.cpp ${cli}/request_flags.cpp ${cli}/server_flags.cpp)
target_link_libraries(parrot_server PRIVATE quire_flags quire_server test_parrot)
