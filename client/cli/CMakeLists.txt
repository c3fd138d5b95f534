# What the CLI shares with the other programs that have a command line: bench/ and examples/.
rowbank_library(cli command_line.cc completion.cc context.cc interrupt.cc keys.cc output.cc
                    suggestion.cc workload.cc)
target_link_libraries(rowbank_cli
  PUBLIC rowbank_client nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11 absl::flat_hash_set absl::random_random)
target_compile_definitions(rowbank_cli PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")

file(GLOB commands CONFIGURE_DEPENDS *_command.cc *_commands.cc)
add_executable(rowbank ${commands} live_names.cc main.cc policy_options.cc spec_options.cc)
# With the server's code it verifies a data directory whose server does not start.
target_link_libraries(rowbank PRIVATE rowbank_cli rowbank_server absl::random_random)
