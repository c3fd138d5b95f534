# A user's project, which install_test.py builds against an installed Rowbank.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(rowbank 0.1 REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE rowbank::client)
