cmake_minimum_required(VERSION 3.16)
project(Ask LANGUAGES CXX)

find_package(Quire 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE Quire::Quire)
