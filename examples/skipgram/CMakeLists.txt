rowbank_folder(USES client/cli/support LINKS ZLIB::ZLIB PROGRAM rowbank-skipgram)
# Lets the compiler vectorize the dot products.
set_source_files_properties(model.cc PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno"
                                                SKIP_PRECOMPILE_HEADERS ON)
