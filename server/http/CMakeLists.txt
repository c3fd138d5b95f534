# The status page goes into the program.
set(type_html text/html)
set(type_css text/css)
set(type_js text/javascript)
set(type_svg image/svg+xml)
file(GLOB page CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
foreach(file ${page})
  cmake_path(GET file FILENAME name)
  string(REGEX REPLACE ".*\\." "" extension ${name})
  file(READ ${file} content)
  string(APPEND page_files
         "{\"/${name}\", \"${type_${extension}}; charset=utf-8\", R\"page(${content})page\"},\n")
endforeach()
configure_file(page_files.cc.in page_files.cc @ONLY)

rowbank_folder(USES client/ops server/rpc
               LINKS Boost::headers PkgConfig::prometheus
               SOURCES ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
# Boost 1.74's DateTime does not compile with a current Clang, and is slow to parse.
target_compile_definitions(${target} PRIVATE BOOST_ASIO_DISABLE_BOOST_DATE_TIME)
