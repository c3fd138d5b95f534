cmake_minimum_required(VERSION 3.25)
project(rowbank VERSION 0.1.0 DESCRIPTION "A parameter server for embedding tables" LANGUAGES C CXX)

option(ROWBANK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ROWBANK_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(storage)
add_subdirectory(client)
add_subdirectory(server)

if(ROWBANK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
