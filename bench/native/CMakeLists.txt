rowbank_folder(USES client/cli/support LINKS PkgConfig::rocksdb PROGRAM rowbank-contender)
# Lets the compiler vectorize that baseline's optimizer.
set_source_files_properties(plain_rocksdb.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno"
                                                        SKIP_PRECOMPILE_HEADERS ON)
