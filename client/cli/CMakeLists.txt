# What the CLI shares with the other programs that have a command line: bench/ and examples/.
rowbank_library(cli command_line.cc context.cc interrupt.cc output.cc workload.cc)
target_link_libraries(rowbank_cli
  PUBLIC rowbank_client nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11 absl::flat_hash_set absl::random_random)
target_compile_definitions(rowbank_cli PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")

add_executable(rowbank bench_command.cc main.cc row_commands.cc server_commands.cc snapshot_commands.cc
                       spec_options.cc table_commands.cc verify_command.cc)
# With the server's code it verifies a data directory whose server does not start.
target_link_libraries(rowbank PRIVATE rowbank_cli rowbank_server absl::random_random)
