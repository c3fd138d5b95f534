rowbank_library(baselines child.cc echo.cc plain_rocksdb.cc)
target_link_libraries(rowbank_baselines
  PUBLIC rowbank_cli
  PRIVATE gRPC::grpc++ protobuf::libprotobuf PkgConfig::rocksdb absl::flat_hash_map)
# Lets the compiler vectorize that baseline's optimizer.
set_source_files_properties(plain_rocksdb.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

add_executable(rowbank-compare main.cc contenders.cc report.cc)
target_link_libraries(rowbank-compare PRIVATE rowbank_baselines)
add_dependencies(rowbank-compare rowbank-server)
