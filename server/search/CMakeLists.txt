rowbank_folder(USES server/shard)
