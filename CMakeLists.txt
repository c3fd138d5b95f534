cmake_minimum_required(VERSION 3.25)
project(rowbank VERSION 0.1.0 DESCRIPTION "A parameter server for embedding tables" LANGUAGES C CXX)

# A wheel's build (SKBUILD) and a project that includes this one get only the product.
set(standalone OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(standalone ON)
endif()
set(wheel OFF)
if(SKBUILD)
  set(wheel ON)
endif()

option(ROWBANK_BUILD_TESTS "Build the tests" ${standalone})
option(ROWBANK_BUILD_BENCH "Build the comparison with the baselines" ${standalone})
option(ROWBANK_BUILD_EXAMPLES "Build the examples" ${standalone})
option(ROWBANK_BUILD_PYTHON "Build the Python extension" ${wheel})
option(ROWBANK_INSTALL "Install and package the programs and the C++ library" ${standalone})
option(ROWBANK_WERROR "Treat compiler warnings as errors" OFF)
set(ROWBANK_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(storage)
add_subdirectory(client)
add_subdirectory(client/cli)
add_subdirectory(server)

if(ROWBANK_BUILD_PYTHON)
  add_subdirectory(client/python)
endif()

if(ROWBANK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
