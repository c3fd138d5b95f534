# What `cmake --install` puts in place, and the Debian packages that `cpack` makes of it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS rowbank rowbank-server RUNTIME COMPONENT programs)

# The client is a static library, so the two that it is built on go with it.
foreach(library client core proto)
  set_target_properties(rowbank_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS rowbank_${library} EXPORT rowbank-targets
          ARCHIVE COMPONENT library
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(DIRECTORY client/include/rowbank core/include/rowbank TYPE INCLUDE COMPONENT library)

rowbank_install_licenses(${CMAKE_INSTALL_DATAROOTDIR}/doc/rowbank/copyright programs)
rowbank_install_licenses(${CMAKE_INSTALL_DATAROOTDIR}/doc/librowbank-dev/copyright library
                         CLIENT_ONLY)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rowbank)
write_basic_package_version_file(rowbank-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT rowbank-targets NAMESPACE rowbank:: DESTINATION ${package_folder} COMPONENT library)
install(FILES cmake/rowbank-config.cmake ${PROJECT_BINARY_DIR}/rowbank-config-version.cmake
        DESTINATION ${package_folder} COMPONENT library)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT Rowbank CACHE STRING "The Maintainer field of the Debian packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL programs library)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME rowbank)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The server and its command-line tool.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME librowbank-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ client: headers, static libraries and a CMake package.")
# gRPC's own CMake package does not load without protobuf-compiler-grpc.
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS
    "libabsl-dev, libgrpc++-dev, libhwy-dev, libprotobuf-dev, libssl-dev, libutf8proc-dev, libzip-dev, pkgconf, protobuf-compiler-grpc, zlib1g-dev")

include(cmake/Service.cmake)
include(CPack)
