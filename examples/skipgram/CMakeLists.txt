rowbank_library(skipgram corpus.cc dictionary.cc model.cc neighbours.cc text_file.cc trainer.cc)
target_link_libraries(rowbank_skipgram PUBLIC rowbank_cli absl::flat_hash_map absl::random_random
                                       PRIVATE ZLIB::ZLIB)
# Lets the compiler vectorize the dot products.
set_source_files_properties(model.cc PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-math-errno")

add_executable(rowbank-skipgram main.cc)
target_link_libraries(rowbank-skipgram PRIVATE rowbank_skipgram)
