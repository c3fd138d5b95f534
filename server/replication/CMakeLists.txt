rowbank_folder(USES server/cluster server/node)
