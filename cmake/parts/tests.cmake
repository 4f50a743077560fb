if(NOT FOVEAL_BUILD_TESTS)
  return()
endif()

enable_testing()
include(cmake/googletest.cmake)

# What tests share: the float64 oracles, and the headers in tests/support/.
add_library(foveal_testing INTERFACE)
target_include_directories(foveal_testing INTERFACE tests)
target_link_libraries(foveal_testing INTERFACE foveal_googletest)
file(GLOB_RECURSE reference_sources CONFIGURE_DEPENDS src/ops/reference.cpp)
add_library(foveal_reference STATIC ${reference_sources})
target_include_directories(foveal_reference PUBLIC include src)
target_link_libraries(foveal_testing INTERFACE foveal_reference)

# The *_test.cpp files under tests/NAME/ make the program NAME_tests.
add_custom_target(cpp_tests)
file(GLOB test_folders RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*)
file(GLOB_RECURSE all_test_sources CONFIGURE_DEPENDS tests/*_test.cpp)
foreach(folder IN LISTS test_folders)
  file(GLOB_RECURSE test_sources tests/${folder}/*_test.cpp)
  if(test_sources)
    add_executable(${folder}_tests ${test_sources})
    target_link_libraries(${folder}_tests PRIVATE foveal_objects foveal_testing)
    add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
    add_dependencies(cpp_tests ${folder}_tests)
  endif()
endforeach()

# The kernels' tests take longer than all the others together, so two processes share them.
add_test(NAME kernels_rest COMMAND kernels_tests --gtest_brief=1)
set_tests_properties(kernels PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0")
set_tests_properties(kernels_rest PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1")

# It compiles generated source for the host.
set_source_files_properties(
  tests/kernels/attention/function_source_test.cpp
  PROPERTIES COMPILE_DEFINITIONS
             "FOVEAL_CXX=\"${CMAKE_CXX_COMPILER}\";FOVEAL_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}/src\"")

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source IN LISTS example_sources)
  get_filename_component(example ${source} NAME_WE)
  add_executable(example_${example} ${source})
  target_link_libraries(example_${example} PRIVATE foveal::foveal)
  add_test(NAME example_${example} COMMAND example_${example})
  add_dependencies(cpp_tests example_${example})
endforeach()
