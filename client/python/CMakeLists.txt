# rowbank._native, the extension. The target rowbank_python builds all that the package carries.

if(NOT SKBUILD AND DEFINED Python_EXECUTABLE AND NOT EXISTS "${Python_EXECUTABLE}")
  message(WARNING "Leaving out the Python extension, since ${Python_EXECUTABLE} is gone")
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# pip installs nanobind under a new temporary path for each build. From a copy in the build folder
# it compiles with the same command each time, which ccache needs.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nanobind; print(nanobind.__path__[0], end='')"
  OUTPUT_VARIABLE installed_nanobind COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${installed_nanobind}/ DESTINATION nanobind PATTERN __pycache__ EXCLUDE)
include(${CMAKE_CURRENT_BINARY_DIR}/nanobind/cmake/nanobind-config.cmake)

rowbank_sources(sources *.cc)
set_source_files_properties(allocator.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(USES client/transfer)  # For scripts/lint. It is linked as a part of rowbank_client.
# In nanobind's split mode the extension uses only the stable ABI of Python 3.10. The code that
# differs between versions of Python is in the package nanobind-backend. That name becomes a macro,
# in which clang-tidy would take a hyphen for a subtraction; pip accepts either spelling.
nanobind_add_module(_native BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
                    NB_SUPPRESS_WARNINGS NB_DOMAIN rowbank ${sources})
target_compile_definitions(_native PRIVATE ROWBANK_PYTHON_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE rowbank_client rowbank_proto ${CMAKE_DL_LIBS})

# The extension must not share gRPC or protobuf with its host, which may bring other versions of
# both. So gRPC is linked in and hidden; its archives come before the shared libraries that
# rowbank_proto names, which --as-needed then drops. Debian's archives of protobuf and Abseil are
# not position-independent, so those stay shared, and rowbank/_extension.py binds them privately.
get_target_property(grpc_type gRPC::grpc TYPE)
if(grpc_type STREQUAL "SHARED_LIBRARY")
  get_target_property(grpc_library gRPC::grpc LOCATION)
  cmake_path(GET grpc_library PARENT_PATH grpc_folder)
  foreach(name grpc++ grpc gpr upb address_sorting)
    if(EXISTS ${grpc_folder}/lib${name}.a)
      target_link_libraries(_native PRIVATE ${grpc_folder}/lib${name}.a)
    endif()
  endforeach()
endif()
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(_native PRIVATE LINKER:--as-needed LINKER:--version-script=${exports})
set_target_properties(_native PROPERTIES LINK_DEPENDS ${exports})

add_custom_target(rowbank_python)
add_dependencies(rowbank_python _native rowbank-server rowbank)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION rowbank COMPONENT python)
  install(TARGETS rowbank-server rowbank RUNTIME DESTINATION rowbank/_bin COMPONENT python)

  # build_backend.py adds the licences of the shared libraries, once it knows which those are.
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
  rowbank_install_licenses(${licenses}/compiled-in.txt python)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c [[
from importlib.metadata import files
print(next(file.locate() for file in files("nanobind") if file.name == "LICENSE"), end="")]]
    OUTPUT_VARIABLE nanobind_license COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${nanobind_license} DESTINATION ${licenses} RENAME nanobind.txt COMPONENT python)
endif()
