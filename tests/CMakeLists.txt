find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# Tests that need no other process. The folders mirror the source's.
file(GLOB unit_sources CONFIGURE_DEPENDS core/*.cc proto/*.cc storage/*.cc server/*.cc client/*.cc)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)

# Tests spend their time in the code under test, so theirs is compiled for the compiler's speed.
add_compile_options(-O0)

rowbank_library(test_support ${support_sources} support/status.h)
set_target_properties(rowbank_test_support PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(rowbank_test_support PUBLIC rowbank_server GTest::gmock hwy::hwy rapidcheck)

add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE rowbank_test_support GTest::gmock_main)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
