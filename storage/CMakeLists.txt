file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(sources)
rowbank_library(storage ${sources})
endif()
