rowbank_folder(USES client/include proto)
