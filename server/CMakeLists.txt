file(GLOB sources CONFIGURE_DEPENDS *.cc)
rowbank_library(server ${sources} optimizer.h)
set_target_properties(rowbank_server PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(rowbank_server PUBLIC rowbank_client rowbank_proto PRIVATE hwy::hwy)
