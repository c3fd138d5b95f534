rowbank_folder(USES proto)
