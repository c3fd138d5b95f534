rowbank_folder(USES net server/config)
