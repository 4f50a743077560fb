cmake_minimum_required(VERSION 3.22)
project(foveal VERSION 0.2.0 LANGUAGES CXX)

option(FOVEAL_BUILD_TESTS "Build the C++ tests and examples" OFF)
option(FOVEAL_BUILD_PYTHON "Build the Python extension" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(Threads REQUIRED)

# The library's objects, which the tests link directly to reach its private parts.
add_library(foveal_objects OBJECT)
target_include_directories(foveal_objects PUBLIC include src)
target_link_libraries(foveal_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
# Left to cmake/parts/: SYCL's kernels, x86's, and the tests' float64 references.
list(FILTER sources EXCLUDE REGEX "/(sycl|xe)/device/[^/]*$|/simd/x86/[^/]*$|/reference\\.cpp$")
target_sources(foveal_objects PRIVATE ${sources})

add_library(foveal SHARED)
add_library(foveal::foveal ALIAS foveal)
target_link_libraries(foveal PRIVATE foveal_objects)
target_compile_features(foveal PUBLIC cxx_std_20)
target_include_directories(foveal PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:include>)

include(cmake/included_headers.cmake)
include(cmake/python_package.cmake)

# One file for each part that needs more than the lines above: back ends, bindings, tests, install.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
