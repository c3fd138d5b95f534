rowbank_folder(USES server/cluster server/config server/shard)
