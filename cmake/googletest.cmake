# The target foveal_googletest: the system's GoogleTest and GoogleMock, or ones built from PyPI.
find_package(GTest QUIET)
if(TARGET GTest::gmock)
  add_library(foveal_googletest INTERFACE)
  target_link_libraries(foveal_googletest INTERFACE GTest::gtest_main GTest::gmock)
  return()
endif()

set(googletest ${PROJECT_BINARY_DIR}/googletest)
if(NOT EXISTS ${googletest}/unpacked)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -m pip download --quiet --disable-pip-version-check --no-deps
            --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64
            -r ${PROJECT_SOURCE_DIR}/requirements/googletest.txt --dest ${googletest}
    COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB wheels ${googletest}/*.whl)
  foreach(wheel IN LISTS wheels)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${googletest} PATTERNS "*.data/data/src/*")
  endforeach()
  file(TOUCH ${googletest}/unpacked)
endif()

file(GLOB gtest ${googletest}/*/data/src/gtest_vendor)
file(GLOB gmock ${googletest}/*/data/src/gmock_vendor)
add_library(foveal_googletest STATIC ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc
                                     ${gmock}/src/gmock-all.cc)
target_include_directories(foveal_googletest SYSTEM PUBLIC ${gtest}/include ${gmock}/include
                                                    PRIVATE ${gtest} ${gmock})
target_compile_options(foveal_googletest PRIVATE -O0 -w)  # Its speed does not matter; the build's does.
target_link_libraries(foveal_googletest PUBLIC Threads::Threads)
set_target_properties(foveal_googletest PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
