rowbank_generate(generated health.proto)
rowbank_folder(USES server/security LINKS ${GRPCPP_REFLECTION} SOURCES ${generated})
