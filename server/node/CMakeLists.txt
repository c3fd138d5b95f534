rowbank_folder(USES server/config server/shard)
