rowbank_folder(USES client/transfer server LINKS GTest::gmock rapidcheck PROGRAM faulty-server)
