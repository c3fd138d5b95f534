rowbank_folder(USES net server/node)
