# What it takes to run the server as a service: the systemd unit, its account and settings, the alert
# rules and the dashboard. Include it after GNUInstallDirs and before CPack.

install(FILES docker/monitoring/alerts.yml docker/monitoring/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/rowbank COMPONENT programs)
install(PROGRAMS scripts/credentials TYPE BIN RENAME rowbank-credentials COMPONENT programs)
# systemd looks in lib, whatever the folder for libraries is called.
install(FILES docker/systemd/rowbank.sysusers
        DESTINATION lib/sysusers.d RENAME rowbank.conf COMPONENT programs)

# No package has the component `service`. Under a prefix the settings are an example to copy to
# /etc/default, and the unit gets its program's path once the prefix is known, at install time.
install(FILES docker/systemd/rowbank-server.default
        DESTINATION ${CMAKE_INSTALL_DATADIR}/rowbank COMPONENT service)
install(FILES docker/systemd/rowbank-server.service DESTINATION lib/systemd/system COMPONENT service)
string(CONFIGURE [[
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  get_filename_component(program "@CMAKE_INSTALL_BINDIR@/rowbank-server" ABSOLUTE
                         BASE_DIR "${prefix}")
  string(REPLACE "%" "%%" program "${program}")
  file(READ "@PROJECT_SOURCE_DIR@/docker/systemd/rowbank-server.service" unit)
  string(REPLACE "ExecStart=/usr/bin/rowbank-server" "ExecStart=\"${program}\"" unit "${unit}")
  file(WRITE "$ENV{DESTDIR}${prefix}/lib/systemd/system/rowbank-server.service" "${unit}")
]] name_the_program @ONLY)
install(CODE "${name_the_program}" COMPONENT service)

set(debian ${CMAKE_CURRENT_LIST_DIR}/debian)
list(APPEND CPACK_PRE_BUILD_SCRIPTS ${debian}/stage.cmake)
list(APPEND CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
     ${debian}/conffiles ${debian}/postinst ${debian}/postrm ${debian}/prerm)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# systemd provides the second, and the first keeps all of systemd out of a container.
string(JOIN ", " CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS ${CPACK_DEBIAN_PROGRAMS_PACKAGE_DEPENDS}
       "systemd-standalone-sysusers | systemd-sysusers")
# Only rowbank-credentials needs it.
string(JOIN ", " CPACK_DEBIAN_PROGRAMS_PACKAGE_RECOMMENDS
       ${CPACK_DEBIAN_PROGRAMS_PACKAGE_RECOMMENDS} openssl)
