rowbank_generate(sources health.proto reflection.proto)
rowbank_folder(USES server/security SOURCES ${sources})
