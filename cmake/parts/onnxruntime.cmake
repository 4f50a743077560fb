# The ONNX Runtime operator library. It needs only the C API's headers: the runtime that loads it
# hands it the functions.

find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
          HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT ${PROJECT_SOURCE_DIR}/build/onnxruntime
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "ONNX Runtime's headers were not found, so its operator library is left out. "
                 "Run `make onnxruntime-headers`, or set ONNXRUNTIME_ROOT.")
  return()
endif()

file(GLOB operator_sources CONFIGURE_DEPENDS bindings/onnxruntime/*.cpp)
add_library(foveal_onnxruntime MODULE ${operator_sources})
target_include_directories(foveal_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(foveal_onnxruntime PRIVATE foveal)
# The runtime unloads a library with its last session, but kernels and plans outlive that.
target_link_options(foveal_onnxruntime PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/bindings/onnxruntime/exports.map)
foveal_add_to_python_package(foveal_onnxruntime)
if(NOT SKBUILD)
  set_property(TARGET foveal_onnxruntime APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  install(TARGETS foveal_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
