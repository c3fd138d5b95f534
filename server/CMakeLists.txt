file(GLOB sources CONFIGURE_DEPENDS *.cc cluster/*.cc inspection/*.cc monitoring/*.cc rpc/*.cc snapshots/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
rowbank_generate(sources stored.proto rpc/health.proto)
rowbank_library(server ${sources})
set_source_files_properties(rpc/server_service.cc PROPERTIES
                            COMPILE_DEFINITIONS ROWBANK_VERSION="${PROJECT_VERSION}")

find_library(GRPCPP_REFLECTION grpc++_reflection REQUIRED)
target_link_libraries(rowbank_server
  PUBLIC rowbank_storage rowbank_client rowbank_proto absl::flat_hash_map
  PRIVATE hwy::hwy ${GRPCPP_REFLECTION})

add_executable(rowbank-server main.cc)
target_compile_definitions(rowbank-server PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(rowbank-server PRIVATE rowbank_allocator rowbank_server CLI11::CLI11)
