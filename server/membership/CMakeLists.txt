rowbank_folder(USES server/replication)
