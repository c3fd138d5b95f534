# rowbank_folder([USES FOLDER...] [LINKS LIBRARY...] [SOURCES FILE...] [PROGRAM NAME])
#
# Makes a static library of the current folder's .cc files. The folder server/shard, for example,
# becomes rowbank_server_shard. Private headers are included by their path from the top.
#
#   USES     The folders that this one may include, along with those that they use.
#            scripts/lint reads this list, and fails on any other include.
#   LINKS    Other projects' libraries.
#   SOURCES  Generated files.
#   PROGRAM  The name of the program that the folder's main.cc becomes.
#
# It sets `target` to the library's name.
function(rowbank_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" PROGRAM "USES;LINKS;SOURCES")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  rowbank_targets(target ${folder})
  rowbank_targets(used ${arg_USES})
  rowbank_sources(sources *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")

  add_library(${target} STATIC ${sources} ${arg_SOURCES})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_include_directories(${target} SYSTEM
                             PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated>)
  target_link_libraries(${target} PUBLIC ${used} ${arg_LINKS})
  if(arg_PROGRAM)
    add_executable(${arg_PROGRAM} main.cc)
    target_link_libraries(${arg_PROGRAM} PRIVATE ${target})
  endif()
  set(target ${target} PARENT_SCOPE)
endfunction()

# rowbank_targets(OUT FOLDER...) sets OUT to the names of the folders' libraries.
function(rowbank_targets out)
  list(TRANSFORM ARGN REPLACE / _)
  list(TRANSFORM ARGN PREPEND rowbank_)
  set(${out} ${ARGN} PARENT_SCOPE)
endfunction()

# rowbank_sources(OUT PATTERN...) sets OUT to the files that match. Highway includes a file once for
# each instruction set, so a file that asks for that stays out of the unity build.
function(rowbank_sources out)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  foreach(source ${sources})
    file(STRINGS ${source} highway REGEX "^#define HWY_TARGET_INCLUDE" LIMIT_COUNT 1)
    if(highway)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()
