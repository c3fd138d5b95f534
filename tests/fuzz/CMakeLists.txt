# One libFuzzer program with every target. In other builds it only gives the linter its commands.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(ROWBANK_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer ${sources})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  add_test(NAME Fuzz COMMAND ${PROJECT_SOURCE_DIR}/scripts/fuzz --program $<TARGET_FILE:fuzzer>
                             --runs 300)
  set_tests_properties(Fuzz PROPERTIES TIMEOUT 600)
else()
  add_library(fuzzer OBJECT EXCLUDE_FROM_ALL ${sources})
endif()
target_link_libraries(fuzzer PRIVATE rowbank_server)

file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/proto
     ${PROJECT_SOURCE_DIR}/proto/rowbank/v1/*.proto)
list(JOIN protos "\",\"" protos)
set_source_files_properties(request.cc PROPERTIES COMPILE_DEFINITIONS ROWBANK_PROTO_FILES="${protos}")
