if(NOT FOVEAL_BUILD_PYTHON)
  return()
endif()

set(optional_components)
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.26)
  set(optional_components OPTIONAL_COMPONENTS Development.SABIModule)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${optional_components})
if(CMAKE_VERSION VERSION_LESS 3.26)
  # nanobind takes this target as the sign that the stable ABI is on offer. It links nothing.
  add_library(Python::SABIModule INTERFACE IMPORTED)
  set(Python_SOSABI abi3)
endif()

function(foveal_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no ${name}: "
                        "pip install nanobind apache-tvm-ffi")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

foveal_find_python_package(nanobind nanobind_folder)
foveal_find_python_package(tvm_ffi tvm_ffi_folder)  # For dlpack.h alone.
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/python/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN foveal
                    ${binding_sources})
target_include_directories(_core SYSTEM PRIVATE ${tvm_ffi_folder}/include)
target_compile_definitions(_core PRIVATE FOVEAL_VERSION="${PROJECT_VERSION}")
# A call makes many short calls into Python, and each would take one more jump.
target_compile_options(_core PRIVATE -fno-plt)
target_link_libraries(_core PRIVATE foveal)

foveal_add_to_python_package(foveal)
foveal_add_to_python_package(_core)
