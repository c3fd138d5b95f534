rowbank_generate(generated state.proto)
rowbank_folder(USES server/etcd LINKS absl::flat_hash_map SOURCES ${generated})
