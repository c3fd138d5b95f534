add_subdirectory(support)

# With server/node, the CLI verifies a data directory whose server does not start.
rowbank_folder(USES client/cli/support server/node PROGRAM rowbank)
target_compile_definitions(${target} PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
