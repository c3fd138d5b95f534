file(GLOB sources CONFIGURE_DEPENDS *.cc)
rowbank_library(storage ${sources})
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
target_link_libraries(rowbank_storage
  PUBLIC rowbank_core PkgConfig::rocksdb absl::flat_hash_set
  PRIVATE PkgConfig::xxhash)

# Some builds of xxHash can choose AVX2 at run time. The checksums are the same either way.
include(CheckLibraryExists)
check_library_exists("${xxhash_LINK_LIBRARIES}" XXH3_64bits_withSeed_dispatch "" ROWBANK_XXH_DISPATCH)
if(ROWBANK_XXH_DISPATCH)
  target_compile_definitions(rowbank_storage PRIVATE ROWBANK_XXH_DISPATCH)
endif()
