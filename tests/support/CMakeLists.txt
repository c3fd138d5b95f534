rowbank_folder(USES client/transfer server LINKS GTest::gmock rapidcheck)
