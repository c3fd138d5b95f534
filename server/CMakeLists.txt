foreach(folder config catalog rows shard search etcd cluster node coordinator replication membership
               security rpc gateway services http)
  add_subdirectory(${folder})
endforeach()

rowbank_folder(USES server/gateway server/http server/services LINKS CLI11::CLI11
               PROGRAM rowbank-server)
target_compile_definitions(${target} PRIVATE ROWBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(rowbank-server PRIVATE rowbank_allocator)
