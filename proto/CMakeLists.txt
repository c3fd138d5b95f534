# rowbank_generate(OUT PROTO...) compiles .proto files, named from the current folder, and appends
# the generated sources to OUT.
function(rowbank_generate out)
  foreach(proto ${ARGN})
    string(REGEX REPLACE "\\.proto$" "" stem ${PROJECT_BINARY_DIR}/generated/${proto})
    add_custom_command(
      OUTPUT ${stem}.pb.cc ${stem}.pb.h
      COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/proto
              --cpp_out=${PROJECT_BINARY_DIR}/generated ${proto}
      DEPENDS ${proto})
    set_source_files_properties(${stem}.pb.cc PROPERTIES COMPILE_OPTIONS -w)
    list(APPEND ${out} ${stem}.pb.cc)
  endforeach()
  set(${out} ${${out}} PARENT_SCOPE)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} rowbank/v1/*.proto)
rowbank_generate(sources ${protos})
rowbank_library(proto ${sources})
target_include_directories(rowbank_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated>)
target_link_libraries(rowbank_proto PUBLIC rowbank_core protobuf::libprotobuf gRPC::grpc++)
