file(GLOB sources CONFIGURE_DEPENDS *.cc cluster/*.cc etcd/*.cc http/*.cc inspection/*.cc
                                    monitoring/*.cc replication/*.cc rpc/*.cc security/*.cc
                                    snapshots/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
rowbank_generate(sources stored.proto cluster/state.proto etcd/etcd.proto rpc/health.proto)

# The status page goes into the program.
set(type_html text/html)
set(type_css text/css)
set(type_js text/javascript)
set(type_svg image/svg+xml)
file(GLOB page CONFIGURE_DEPENDS http/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
foreach(file ${page})
  cmake_path(GET file FILENAME name)
  string(REGEX REPLACE ".*\\." "" extension ${name})
  file(READ ${file} content)
  string(APPEND page_files
         "{\"/${name}\", \"${type_${extension}}; charset=utf-8\", R\"page(${content})page\"},\n")
endforeach()
configure_file(http/page_files.cc.in page_files.cc @ONLY)

rowbank_library(server ${sources} ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
set_source_files_properties(rpc/server_service.cc PROPERTIES
                            COMPILE_DEFINITIONS ROWBANK_VERSION="${PROJECT_VERSION}")

pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
find_library(GRPCPP_REFLECTION grpc++_reflection REQUIRED)
target_link_libraries(rowbank_server
  PUBLIC rowbank_storage rowbank_client rowbank_proto absl::flat_hash_map
  PRIVATE hwy::hwy PkgConfig::prometheus OpenSSL::SSL ${GRPCPP_REFLECTION})

add_executable(rowbank-server main.cc)
target_compile_definitions(rowbank-server PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(rowbank-server PRIVATE rowbank_allocator rowbank_server CLI11::CLI11)
