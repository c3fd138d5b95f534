rowbank_folder(LINKS absl::status absl::statusor absl::strings absl::str_format
                     absl::synchronization absl::time hwy::hwy PkgConfig::utf8proc Threads::Threads)
target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# xxHash is compiled in from its header, so that the client's users need not link it.
target_include_directories(${target} SYSTEM PUBLIC "$<BUILD_INTERFACE:${xxhash_INCLUDE_DIRS}>")
