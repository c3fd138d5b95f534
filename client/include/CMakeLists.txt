# The client's public headers.
rowbank_uses(used USES core)
add_library(rowbank_client_include INTERFACE)
target_include_directories(rowbank_client_include INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rowbank_client_include INTERFACE ${used})
