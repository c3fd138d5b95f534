# One libFuzzer program with every target. In other builds it only gives the linter its commands.
rowbank_sources(sources *.cc)
if(ROWBANK_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer ${sources})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  add_test(NAME Fuzz COMMAND ${PROJECT_SOURCE_DIR}/scripts/fuzz --program $<TARGET_FILE:fuzzer>
                             --runs 300)
  set_tests_properties(Fuzz PROPERTIES TIMEOUT 600 COST 100)
else()
  add_library(fuzzer OBJECT EXCLUDE_FROM_ALL ${sources})
endif()
target_compile_definitions(fuzzer PRIVATE ROWBANK_PROTO_FILES="${protos}")
target_link_libraries(fuzzer PRIVATE rowbank_server rowbank_client_transfer)
