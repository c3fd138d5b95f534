rowbank_folder(USES server/coordinator server/membership server/rpc server/search)
target_compile_definitions(${target} PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
