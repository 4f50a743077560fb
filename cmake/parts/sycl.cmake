# The SYCL back end. Its host half is always part of the core. Its kernels are libfoveal_sycl.so,
# which a second compiler builds and the core opens at run time.
set(FOVEAL_SYCL_COMPILER "$ENV{FOVEAL_SYCL_COMPILER}"
    CACHE STRING "Intel's icpx, to build the SYCL library; empty to leave it out")
option(FOVEAL_SYCL_STAND_INS "Also build the tests' SYCL libraries, which imitate DPAS" OFF)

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
# that needs float64 or DPAS keeps no other from running. icpx's default is fast math,
# which would lose infinities and NaN.
set(sycl_flags -fsycl -fsycl-device-code-split=per_kernel -O2 -fp-model=precise -fPIC)
# Both halves must be built for the same C++ runtime.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
                OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
if(libgcc MATCHES "^(.*)/libgcc\\.a$")
  list(APPEND sycl_flags --gcc-install-dir=${CMAKE_MATCH_1})
endif()

# Compiles sources under src/ into the objects NAME_*.o, with further FLAGS, and lists them in `out`.
function(foveal_sycl_objects out name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;FLAGS")
  set(objects)
  foreach(source IN LISTS arg_SOURCES)
    string(MAKE_C_IDENTIFIER ${name}_${source} stem)
    # Each object's kernels are finished here, so that several libraries can share the work.
    add_custom_command(
      OUTPUT ${stem}.o ${stem}_kernels.o
      COMMAND ${icpx} ${sycl_flags} ${arg_FLAGS} -std=c++20 -DNDEBUG -fvisibility=hidden -Wall -Wextra
              -Wno-missing-field-initializers -Wno-psabi -I${PROJECT_SOURCE_DIR}/include
              -I${PROJECT_SOURCE_DIR}/src -D${sycl_digest_definition} -MMD -MF ${stem}.d
              -c ${PROJECT_SOURCE_DIR}/src/${source} -o ${stem}.o
      COMMAND ${icpx} ${sycl_flags} -fsycl-link ${stem}.o -o ${stem}_kernels.o -Xspirv-translator
              -spirv-ext=+SPV_INTEL_2d_block_io,+SPV_INTEL_subgroup_matrix_multiply_accumulate
      DEPENDS src/${source}
      DEPFILE ${stem}.d
      COMMENT "Building ${name} object ${source}"
      VERBATIM)
    list(APPEND objects ${stem}.o ${stem}_kernels.o)
  endforeach()
  set(${out} ${objects} PARENT_SCOPE)
endfunction()

function(foveal_sycl_library file)
  add_custom_command(
    OUTPUT ${file}
    COMMAND ${CMAKE_CXX_COMPILER} -shared ${ARGN} -L${sycl_runtime_folder} -lsycl
            -Wl,-rpath,${sycl_runtime_folder} -o ${file}
    DEPENDS ${ARGN}
    COMMENT "Linking ${file}"
    VERBATIM)
endfunction()

file(GLOB sycl_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src
     src/runtime/sycl/device/*.cpp src/kernels/*/sycl/device/*.cpp src/kernels/*/xe/device/*.cpp)
# Those that use the instructions of tile/xe/instructions.h.
set(dpas_sources ${sycl_sources})
list(FILTER dpas_sources INCLUDE REGEX "/xe[/_]")
list(FILTER dpas_sources EXCLUDE REGEX "/items\\.cpp$")
list(REMOVE_ITEM sycl_sources ${dpas_sources})
foveal_sycl_objects(sycl_objects sycl SOURCES ${sycl_sources})
foveal_sycl_objects(dpas_objects sycl SOURCES ${dpas_sources})

set(sycl_library ${PROJECT_BINARY_DIR}/libfoveal_sycl.so)
foveal_sycl_library(${sycl_library} ${sycl_objects} ${dpas_objects})
add_custom_target(foveal_sycl ALL DEPENDS ${sycl_library})
if(FOVEAL_SYCL_STAND_INS)
  include(tests/tile/xe/stand_ins.cmake)
endif()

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
