file(GLOB sources CONFIGURE_DEPENDS *.cc formats/*.cc)
rowbank_library(client ${sources})
add_library(rowbank::client ALIAS rowbank_client)
target_include_directories(rowbank_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(rowbank_client
  PUBLIC rowbank_core
  PRIVATE rowbank_proto hwy::hwy absl::flat_hash_map PkgConfig::libzip ZLIB::ZLIB OpenSSL::SSL
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(rowbank_client SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
