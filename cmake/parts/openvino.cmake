# OpenVINO's C++ ABI changes with each release. So the operators are a library that knows nothing of
# OpenVINO, and the package holds the source of the extension that wraps them.
if(NOT FOVEAL_BUILD_PYTHON)
  return()
endif()

file(GLOB openvino_sources CONFIGURE_DEPENDS bindings/openvino/*.cpp)
add_library(foveal_openvino SHARED ${openvino_sources})
set_target_properties(foveal_openvino PROPERTIES UNITY_BUILD ON)
target_link_libraries(foveal_openvino PRIVATE foveal foveal_arrangement)
target_link_options(foveal_openvino PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)
foveal_add_to_python_package(foveal_openvino)

foreach(source bindings/openvino/extension/extension.cpp bindings/openvino/extension/operators.h
               include/foveal/context.h include/foveal/error.h include/foveal/tensor.h)
  string(REGEX REPLACE "^(bindings/openvino/extension|include)" "integrations/openvino/_source"
         place ${source})
  if(SKBUILD)
    cmake_path(GET place PARENT_PATH folder)
    install(FILES ${source} DESTINATION foveal/${folder} COMPONENT python)
  else()
    configure_file(${source} ${PROJECT_SOURCE_DIR}/python/foveal/${place} COPYONLY)
  endif()
endforeach()

if(FOVEAL_BUILD_TESTS)
  # Never built: it gives clang-tidy a command for each source.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_library(openvino_lint OBJECT EXCLUDE_FROM_ALL
              ${openvino_sources} bindings/openvino/extension/extension.cpp)
  target_include_directories(openvino_lint PRIVATE include)
  target_include_directories(openvino_lint SYSTEM PRIVATE ${Python_SITEARCH}/openvino/include)
endif()
