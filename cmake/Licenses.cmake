# rowbank_install_licenses(FILE COMPONENT [CLIENT_ONLY])
#
# Installs FILE, with the licences of the libraries whose headers or static archives are compiled
# into Rowbank. CLIENT_ONLY leaves out those that only the programs use. licenses.sh gathers the
# texts at each installation.
function(rowbank_install_licenses file component)
  cmake_parse_arguments(PARSE_ARGV 2 arg CLIENT_ONLY "" "")

  # Each library has a name, a target, and a header by which its Debian package is found.
  set(libraries
      Abseil absl::base absl/base/config.h
      gRPC gRPC::grpc grpc/grpc.h
      gRPC++ gRPC::grpc++ grpcpp/grpcpp.h
      Highway hwy::hwy hwy/highway.h
      libzip PkgConfig::libzip zip.h
      nlohmann-json nlohmann_json::nlohmann_json nlohmann/json.hpp
      OpenSSL OpenSSL::SSL openssl/ssl.h
      protobuf protobuf::libprotobuf google/protobuf/message.h
      utf8proc PkgConfig::utf8proc utf8proc.h
      xxHash PkgConfig::xxhash xxhash.h
      zlib ZLIB::ZLIB zlib.h)
  if(NOT arg_CLIENT_ONLY)
    list(APPEND libraries
         Boost Boost::headers boost/version.hpp
         CLI11 CLI11::CLI11 CLI/CLI.hpp
         prometheus-cpp PkgConfig::prometheus prometheus/metric_family.h
         RocksDB PkgConfig::rocksdb rocksdb/db.h)
  endif()

  set(arguments "")
  while(libraries)
    list(POP_FRONT libraries name library header)
    get_target_property(folders ${library} INTERFACE_INCLUDE_DIRECTORIES)
    unset(path)
    find_file(path ${header} HINTS ${folders} NO_CACHE)
    string(APPEND arguments " [[${name}=${path}]]")
  endwhile()

  set(gathered ${PROJECT_BINARY_DIR}/licenses-${component}.txt)
  install(CODE "execute_process(
                  COMMAND bash [[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/licenses.sh]] ${arguments}
                  OUTPUT_FILE [[${gathered}]] COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT ${component})
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET file FILENAME name)
  install(FILES ${gathered} DESTINATION ${folder} RENAME ${name} COMPONENT ${component})
endfunction()
