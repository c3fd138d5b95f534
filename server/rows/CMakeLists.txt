rowbank_folder(USES server/catalog)
