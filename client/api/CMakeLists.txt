rowbank_folder(USES client/ops)
