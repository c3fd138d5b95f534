rowbank_library(baselines native/echo.cc native/plain_rocksdb.cc)
target_link_libraries(rowbank_baselines
  PUBLIC rowbank_cli
  PRIVATE gRPC::grpc++ protobuf::libprotobuf PkgConfig::rocksdb absl::flat_hash_map)
# Lets the compiler vectorize that baseline's optimizer.
set_source_files_properties(native/plain_rocksdb.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

add_executable(rowbank-contender native/main.cc native/worker.cc)
target_link_libraries(rowbank-contender PRIVATE rowbank_baselines absl::flat_hash_set)

add_library(rowbank_loopback_only MODULE native/loopback_only.cc)
add_dependencies(rowbank-contender rowbank_loopback_only)
