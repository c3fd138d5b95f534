rowbank_folder(USES server/rows)
