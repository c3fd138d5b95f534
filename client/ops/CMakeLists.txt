rowbank_folder(USES client/engine client/io)
