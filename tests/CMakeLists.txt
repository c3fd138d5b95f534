find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# Tests that need no other process. The folders mirror the source's.
file(GLOB unit_sources CONFIGURE_DEPENDS core/*.cc proto/*.cc storage/*.cc server/*.cc client/*.cc)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)

# Tests spend their time in the code under test, so theirs is compiled for the compiler's speed.
add_compile_options(-O0)

rowbank_library(test_support ${support_sources})
target_link_libraries(rowbank_test_support PUBLIC rowbank_server GTest::gmock hwy::hwy rapidcheck)

add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE rowbank_test_support GTest::gmock_main)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

# Tests that start real servers.
file(GLOB system_sources CONFIGURE_DEPENDS system/*.cc)
add_executable(system_tests ${system_sources})
target_link_libraries(system_tests PRIVATE rowbank_test_support GTest::gmock_main)
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/proto
     ${PROJECT_SOURCE_DIR}/proto/rowbank/v1/*.proto)
list(JOIN protos "\",\"" protos)
set_source_files_properties(system/roles_test.cc PROPERTIES
                            COMPILE_DEFINITIONS ROWBANK_PROTO_FILES="${protos}")
add_dependencies(system_tests rowbank rowbank-server)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
