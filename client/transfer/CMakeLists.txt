rowbank_folder(USES client/api client/formats)
