# Builds with ROWBANK_SANITIZE. Include it before any target, and call rowbank_sanitize after all.

add_compile_options(-fsanitize=${ROWBANK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${ROWBANK_SANITIZE})

# With this macro, protobuf's maps have members that the library, built without it, does not expect.
if(ROWBANK_SANITIZE MATCHES thread)
  add_compile_options(-U__SANITIZE_THREAD__)
endif()

# Most of such a build's time would go into parsing the libraries' headers, so all targets share one
# precompiled header. That needs the same flags everywhere, and ccache needs it free of timestamps.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
add_compile_options(-pthread "SHELL:-Xclang -fno-pch-timestamp")

function(rowbank_sanitize)
  file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
  add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
  target_link_libraries(precompiled PRIVATE absl::status protobuf::libprotobuf gRPC::grpc++)
  set(headers
      algorithm filesystem future iostream map random set span thread variant
      absl/container/flat_hash_map.h absl/container/flat_hash_set.h absl/status/statusor.h
      absl/strings/str_format.h absl/synchronization/notification.h gmock/gmock.h
      google/protobuf/generated_message_reflection.h google/protobuf/message.h grpcpp/grpcpp.h
      nlohmann/json.hpp rocksdb/file_system.h)
  list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
  target_precompile_headers(precompiled PRIVATE ${headers})

  # These loop over rows, and the tests save more time than it takes to optimize them.
  rowbank_targets(optimized core storage client/batch server/rows server/shard)

  get_directory_property(folders SUBDIRECTORIES)
  while(folders)
    list(POP_FRONT folders folder)
    get_directory_property(below DIRECTORY ${folder} SUBDIRECTORIES)
    list(APPEND folders ${below})
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target ${targets})
      get_target_property(type ${target} TYPE)
      if(target IN_LIST optimized)
        target_compile_options(${target} PRIVATE -O1)
      elseif(type MATCHES "EXECUTABLE|STATIC_LIBRARY")
        target_precompile_headers(${target} REUSE_FROM precompiled)
      endif()
      if(type STREQUAL "EXECUTABLE" AND ROWBANK_SANITIZE MATCHES thread)
        target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/tsan/abseil.cc
                                         ${PROJECT_SOURCE_DIR}/tests/tsan/grpc.cc)
        set_target_properties(${target} PROPERTIES ENABLE_EXPORTS ON)
      endif()
    endforeach()
  endwhile()
endfunction()
