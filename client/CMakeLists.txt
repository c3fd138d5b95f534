set(folders batch io formats engine ops api transfer)
foreach(folder include ${folders})
  add_subdirectory(${folder})
endforeach()

# rowbank::client, which users link, is one archive of these folders and the transport.
list(TRANSFORM folders PREPEND client/)
rowbank_targets(parts net ${folders})
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_library(rowbank_client STATIC ${parts})
add_library(rowbank::client ALIAS rowbank_client)
target_link_libraries(rowbank_client
  PUBLIC rowbank_core $<BUILD_INTERFACE:rowbank_client_include>
  PRIVATE rowbank_proto absl::flat_hash_map OpenSSL::SSL PkgConfig::libzip ZLIB::ZLIB)
