# rowbank_generate(OUT PROTO...) compiles .proto files of the current folder, and appends what it
# generates to OUT. A file is named from proto/ if it lies there, and otherwise from the root: that
# is its name in imports, in includes and in reflection.
function(rowbank_generate out)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  set(root ${PROJECT_SOURCE_DIR})
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_FUNCTION_LIST_DIR)
    set(root ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  set(unity "#include <google/protobuf/generated_message_reflection.h>\n")
  foreach(proto ${ARGN})
    cmake_path(ABSOLUTE_PATH proto)
    file(RELATIVE_PATH name ${root} ${proto})
    string(REGEX REPLACE "\\.proto$" ".pb" stem ${name})
    add_custom_command(
      OUTPUT ${generated}/${stem}.cc ${generated}/${stem}.h
      COMMAND protobuf::protoc -I${root} -I${CMAKE_CURRENT_FUNCTION_LIST_DIR}
              --cpp_out=${generated} ${proto}
      DEPENDS ${proto})
    list(APPEND ${out} ${generated}/${stem}.cc ${generated}/${stem}.h)
    # Each release of protoc gives other variables the same names in every file. Those of 3.21 are
    # renamed below, so that its files can be compiled together.
    if(Protobuf_VERSION VERSION_GREATER_EQUAL 3.22)
      set_source_files_properties(${generated}/${stem}.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                                     COMPILE_OPTIONS -w)
      continue()
    endif()
    set_source_files_properties(${generated}/${stem}.cc PROPERTIES HEADER_FILE_ONLY ON)
    string(MAKE_C_IDENTIFIER ${stem} suffix)
    string(APPEND unity "#define schemas schemas_${suffix}\n"
                        "#define file_default_instances instances_${suffix}\n"
                        "#include \"${stem}.cc\"\n#undef schemas\n#undef file_default_instances\n")
  endforeach()
  set(messages ${CMAKE_CURRENT_BINARY_DIR}/messages.cc)
  file(CONFIGURE OUTPUT ${messages} CONTENT "${unity}")
  set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)
  set(${out} ${${out}} ${messages} PARENT_SCOPE)
endfunction()

file(GLOB protos CONFIGURE_DEPENDS rowbank/v1/*.proto)
rowbank_generate(sources ${protos})

# proto/rpcs.h gets a constant for each `rpc` line, whenever a .proto file has changed.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${protos})
foreach(proto ${protos})
  file(READ ${proto} text)
  string(REGEX MATCHALL "\n *(service|rpc) [^;{]+" declarations "${text}")
  foreach(line IN LISTS declarations)
    if(line MATCHES "service ([A-Za-z0-9]+)")
      set(service ${CMAKE_MATCH_1})
    elseif(line MATCHES "rpc ([A-Za-z0-9]+)\\((.+)\\)[ \n]+returns \\((stream )?(.+)\\)")
      string(APPEND message_classes "class ${CMAKE_MATCH_2};\nclass ${CMAKE_MATCH_4};\n")
      string(APPEND rpc_constants
             "inline constexpr Rpc<v1::${CMAKE_MATCH_2}, v1::${CMAKE_MATCH_4}> k${CMAKE_MATCH_1} = "
             "{\"/rowbank.v1.${service}/${CMAKE_MATCH_1}\"};\n")
    else()
      message(FATAL_ERROR "${proto} has a declaration that cannot be parsed: ${line}")
    endif()
  endforeach()
endforeach()
configure_file(rpcs.h.in ${PROJECT_BINARY_DIR}/generated/proto/rpcs.h @ONLY)

rowbank_folder(SOURCES ${sources} USES core LINKS protobuf::libprotobuf gRPC::grpc++)
