rowbank_generate(generated etcd.proto)
rowbank_folder(USES net server/config SOURCES ${generated})
