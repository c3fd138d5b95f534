rowbank_folder(USES core LINKS PkgConfig::rocksdb PkgConfig::xxhash absl::flat_hash_set)

# Some builds of xxHash can choose AVX2 at run time. The checksums are the same either way.
include(CheckLibraryExists)
check_library_exists("${xxhash_LINK_LIBRARIES}" XXH3_64bits_withSeed_dispatch "" ROWBANK_XXH_DISPATCH)
if(ROWBANK_XXH_DISPATCH)
  target_compile_definitions(${target} PRIVATE ROWBANK_XXH_DISPATCH)
endif()
