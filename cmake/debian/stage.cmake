# CPack runs this once it has staged the files. It adds the two that an installation under a prefix
# must not have as they are: the unit that names /usr/bin, and the settings in /etc.

set(package ${CPACK_TEMPORARY_DIRECTORY}/programs)
if(NOT CPACK_GENERATOR STREQUAL "DEB" OR NOT EXISTS ${package})
  return()
endif()

unset(ENV{DESTDIR}) # CPack leaves it at the component that it staged last.
set(source ${CMAKE_CURRENT_LIST_DIR}/../../docker/systemd)
set(modes FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
file(INSTALL ${source}/rowbank-server.service DESTINATION ${package}/usr/lib/systemd/system ${modes})
file(INSTALL ${source}/rowbank-server.default DESTINATION ${package}/etc/default
     TYPE FILE RENAME rowbank-server ${modes})
