add_subdirectory(native)

add_library(rowbank_loopback_only MODULE loopback_only.cc)
add_dependencies(rowbank-contender rowbank_loopback_only)
