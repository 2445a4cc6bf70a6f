quire_test(media quire_media)

add_executable(probe_media probe_media.cpp)
target_link_libraries(probe_media PRIVATE quire_media)
