rowbank_folder(USES client/include client/io LINKS nlohmann_json::nlohmann_json)
