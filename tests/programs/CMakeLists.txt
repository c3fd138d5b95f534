# Tests of the CLI, the example, the scripts and the packaging.

# Debian's own Python comes first, because it has docker-compose's YAML reader.
find_program(ROWBANK_TEST_PYTHON python3 HINTS /usr/bin)

# rowbank_program_test(NAME FILE) runs a file of unittest cases on the built programs. Each is
# long, and its cost makes CTest start it early.
function(rowbank_program_test name file)
  add_test(NAME ${name} COMMAND ${ROWBANK_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR}
                                          SKIP_RETURN_CODE 77 TIMEOUT 300 COST 100)
endfunction()

rowbank_program_test(Cli cli_test.py)
rowbank_program_test(CliManners cli_manners_test.py)
rowbank_program_test(Kubernetes kubernetes_test.py)
rowbank_program_test(Scripts scripts_test.py)

if(ROWBANK_BUILD_EXAMPLES)
  rowbank_program_test(Skipgram skipgram_test.py)
  rowbank_program_test(Compose compose_test.py)
endif()

# These test configuration files, about which a sanitizer has nothing to say.
if(NOT ROWBANK_SANITIZE)
  rowbank_program_test(Alerts alerts_test.py)
  rowbank_program_test(Monitoring monitoring_test.py)
endif()

# A library built with a sanitizer does not link into a plain project.
if(ROWBANK_INSTALL AND NOT ROWBANK_SANITIZE)
  rowbank_program_test(Install install_test.py)
  rowbank_program_test(Service service_test.py)
  # Never built: it gives the linter a compile command.
  add_library(consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cc)
  target_link_libraries(consumer PRIVATE rowbank::client)
endif()
