# The SYCL back end. Its host half is always part of the core. Its kernels are libfoveal_sycl.so,
# which a second compiler builds and the core opens at run time.
set(FOVEAL_SYCL_COMPILER "$ENV{FOVEAL_SYCL_COMPILER}"
    CACHE STRING "Intel's icpx, to build the SYCL library; empty to leave it out")

# The halves pass structs to each other, so each carries a hash of the headers that define them.
foveal_included_headers(sycl_shared_headers ${PROJECT_SOURCE_DIR}/src runtime/sycl/interface.h)
list(TRANSFORM sycl_shared_headers PREPEND ${PROJECT_SOURCE_DIR}/src/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sycl_shared_headers})
set(sycl_digest ${PROJECT_VERSION})
foreach(header IN LISTS sycl_shared_headers)
  file(SHA1 ${header} header_digest)
  string(SHA1 sycl_digest ${sycl_digest}${header_digest})
endforeach()
set(sycl_digest_definition FOVEAL_SYCL_DIGEST="${sycl_digest}")
set_source_files_properties(src/runtime/sycl/library.cpp
                            PROPERTIES COMPILE_DEFINITIONS ${sycl_digest_definition})

if(NOT FOVEAL_SYCL_COMPILER)
  return()
endif()

find_program(icpx ${FOVEAL_SYCL_COMPILER} REQUIRED NO_CACHE)
get_filename_component(sycl_runtime_folder ${icpx}/../../lib ABSOLUTE)

# Kernels are shipped as SPIR-V, each apart: a device then compiles only those that run, and one
# that needs float64 or matrix units keeps no other from running. icpx's default is fast math,
# which would lose infinities and NaN.
set(sycl_flags -fsycl -fsycl-device-code-split=per_kernel -O2 -fp-model=precise -fPIC)
# Both halves must be built for the same C++ runtime.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
                OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
if(libgcc MATCHES "^(.*)/libgcc\\.a$")
  list(APPEND sycl_flags --gcc-install-dir=${CMAKE_MATCH_1})
endif()

file(GLOB sycl_device_sources CONFIGURE_DEPENDS src/runtime/sycl/device/*.cpp
     src/kernels/*/sycl/device/*.cpp)
file(GLOB_RECURSE sycl_device_headers CONFIGURE_DEPENDS src/*.h)
set(sycl_objects)
foreach(source IN LISTS sycl_device_sources)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_command(
    OUTPUT sycl_${name}.o
    COMMAND ${icpx} ${sycl_flags} -std=c++20 -DNDEBUG -D${sycl_digest_definition}
            -fvisibility=hidden -Wall -Wextra -Wno-missing-field-initializers
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -c ${source} -o sycl_${name}.o
    DEPENDS ${source} ${sycl_device_headers}
    COMMENT "Building SYCL object ${name}"
    VERBATIM)
  list(APPEND sycl_objects sycl_${name}.o)
endforeach()

set(sycl_library ${PROJECT_BINARY_DIR}/libfoveal_sycl.so)
add_custom_command(
  OUTPUT ${sycl_library}
  COMMAND ${icpx} ${sycl_flags} -shared ${sycl_objects} -Wl,-rpath,${sycl_runtime_folder}
          -o ${sycl_library}
  DEPENDS ${sycl_objects}
  COMMENT "Linking libfoveal_sycl.so"
  VERBATIM)
add_custom_target(foveal_sycl ALL DEPENDS ${sycl_library})

if(SKBUILD)
  install(FILES ${sycl_library} DESTINATION foveal COMPONENT python)
  add_dependencies(python_package foveal_sycl)
  return()
endif()
include(GNUInstallDirs)
install(FILES ${sycl_library} DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(FOVEAL_BUILD_PYTHON)
  add_custom_target(foveal_sycl_in_package
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${sycl_library} ${PROJECT_SOURCE_DIR}/python/foveal/
    DEPENDS foveal_sycl)
  add_dependencies(python_package foveal_sycl_in_package)
endif()
