rowbank_generate(generated state.proto)
rowbank_folder(USES server/etcd storage LINKS absl::flat_hash_map SOURCES ${generated})
