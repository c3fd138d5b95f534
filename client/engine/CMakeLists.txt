rowbank_folder(USES client/batch net LINKS absl::flat_hash_map)
