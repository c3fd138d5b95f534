# The client's public headers.
set(USES core)  # For scripts/lint.
add_library(rowbank_client_include INTERFACE)
target_include_directories(rowbank_client_include INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rowbank_client_include INTERFACE rowbank_core)
