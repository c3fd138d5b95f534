# The libraries that Rowbank builds on. scripts/build installs them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
# Current releases deprecate calls, such as Mutex::Lock, whose successors Debian 12's lacks.
if(absl_VERSION VERSION_GREATER_EQUAL 20250814)
  add_compile_options(-Wno-deprecated-declarations)
endif()
find_package(hwy CONFIG REQUIRED)

# Current releases of protobuf ship a package file; Debian 12's relies on CMake's own module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
find_package(Boost 1.74 REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
# Debian's CMake package for libzip does not load without its programs.
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

# Programs link rowbank_allocator for jemalloc. A sanitizer brings an allocator of its own.
add_library(rowbank_allocator INTERFACE)
if(ROWBANK_JEMALLOC AND NOT ROWBANK_SANITIZE)
  pkg_check_modules(jemalloc REQUIRED IMPORTED_TARGET jemalloc)
  target_link_libraries(rowbank_allocator INTERFACE PkgConfig::jemalloc)
endif()
