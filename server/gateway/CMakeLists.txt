rowbank_folder(USES client/ops server/rpc storage)
