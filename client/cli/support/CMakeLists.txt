# What the CLI shares with the other programs that have a command line: bench/ and examples/.
rowbank_folder(USES client/transfer LINKS CLI11::CLI11 absl::flat_hash_set absl::random_random)
target_compile_definitions(${target} PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
