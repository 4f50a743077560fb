# The ONNX Runtime operator library. It links nothing of the runtime, which hands it its functions.
file(GLOB operator_sources CONFIGURE_DEPENDS bindings/onnxruntime/*.cpp)
add_library(foveal_onnxruntime MODULE ${operator_sources})
target_link_libraries(foveal_onnxruntime PRIVATE foveal foveal_arrangement)
# The runtime unloads a library with its last session, but kernels and plans outlive that.
target_link_options(foveal_onnxruntime PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/bindings/onnxruntime/exports.map)
foveal_add_to_python_package(foveal_onnxruntime)
if(NOT SKBUILD)
  set_property(TARGET foveal_onnxruntime APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  install(TARGETS foveal_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

if(FOVEAL_BUILD_TESTS)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h HINTS ENV ONNXRUNTIME_ROOT
            PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
  if(ONNXRUNTIME_INCLUDE_DIR)
    add_library(onnxruntime_abi_check OBJECT tests/onnxruntime/abi_check.cpp)
    target_include_directories(onnxruntime_abi_check PRIVATE bindings/onnxruntime)
    target_include_directories(onnxruntime_abi_check SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  endif()
endif()
