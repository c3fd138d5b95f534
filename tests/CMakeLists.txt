find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# Tests spend their time in the code under test, so theirs is built for the build's speed.
add_compile_options(-O0)
find_program(ROWBANK_MOLD mold)
if(ROWBANK_MOLD AND NOT ROWBANK_SANITIZE)
  add_link_options(-fuse-ld=mold)
endif()

# Some tests walk every RPC of these files.
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/proto
     ${PROJECT_SOURCE_DIR}/proto/rowbank/v1/*.proto)
list(JOIN protos "\",\"" protos)

add_subdirectory(fuzz)
add_subdirectory(programs)

# The rest is not part of the fuzzer, and needs no counters of coverage.
if(ROWBANK_SANITIZE MATCHES fuzzer)
  add_compile_options(
    -fno-sanitize-coverage=inline-8bit-counters,indirect-calls,pc-table,stack-depth,trace-cmp)
endif()
add_subdirectory(support)

# Tests that need no other process. The folders mirror the source's, and each of these is one
# translation unit.
add_executable(unit_tests)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_MODE GROUP)
target_link_libraries(unit_tests PRIVATE rowbank_tests_support rowbank_client_cli_support
                                         GTest::gmock_main)
set(folders core proto storage client server)
if(ROWBANK_BUILD_EXAMPLES)
  list(APPEND folders examples)
  target_link_libraries(unit_tests PRIVATE rowbank_examples_skipgram)
endif()
foreach(folder ${folders})
  rowbank_sources(sources ${folder}/*.cc ${folder}/*/*.cc)
  target_sources(unit_tests PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

# Tests that start real servers.
rowbank_sources(sources system/*.cc)
add_executable(system_tests ${sources})
set_target_properties(system_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 12)
target_compile_definitions(system_tests PRIVATE ROWBANK_PROTO_FILES="${protos}")
target_link_libraries(system_tests PRIVATE rowbank_tests_support GTest::gmock_main)
add_dependencies(system_tests rowbank rowbank-server faulty-server)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
