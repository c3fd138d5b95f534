file(GLOB sources CONFIGURE_DEPENDS *.cc)
rowbank_library(core ${sources})
target_include_directories(rowbank_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(rowbank_core
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::synchronization absl::time
         Threads::Threads
  PRIVATE hwy::hwy)
# xxHash is compiled in from its header, so that the client's users need not link it.
pkg_check_modules(xxhash REQUIRED libxxhash)
target_include_directories(rowbank_core SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
