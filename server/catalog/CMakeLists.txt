rowbank_generate(generated stored.proto)
rowbank_folder(USES proto storage LINKS absl::flat_hash_map SOURCES ${generated})
