# The C API. It is a library of its own because its name outlives the C++ library's, which changes
# with each minor release.
if(SKBUILD)
  return()
endif()

file(GLOB c_sources CONFIGURE_DEPENDS bindings/c/*.cpp)
add_library(foveal_c SHARED ${c_sources})
add_library(foveal::c ALIAS foveal_c)
target_link_libraries(foveal_c PRIVATE foveal)
target_include_directories(foveal_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:include>)
# A system's dlpack.h may be too old to name all the types.
target_compile_definitions(foveal_c PRIVATE FOVEAL_DECLARE_DLPACK FOVEAL_VERSION="${PROJECT_VERSION}")
target_link_options(foveal_c PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/bindings/c/exports.map)
set_target_properties(foveal_c PROPERTIES SOVERSION 1 EXPORT_NAME c INSTALL_RPATH "$ORIGIN")

include(GNUInstallDirs)
install(TARGETS foveal_c EXPORT foveal LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES include/foveal.h DESTINATION include)
# Its paths are relative, because `cmake --install --prefix` may choose another place.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_PREFIX}/include)
configure_file(bindings/c/foveal.pc.in foveal.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/foveal.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(FOVEAL_BUILD_TESTS)
  enable_language(C)
  enable_testing()
  # Not a *_test.cpp: those link the library's objects, and this must go through the libraries.
  add_executable(c_tests tests/c/functions.cpp)
  target_include_directories(c_tests PRIVATE tests)
  target_compile_definitions(c_tests PRIVATE FOVEAL_DECLARE_DLPACK)
  target_link_libraries(c_tests PRIVATE foveal::c foveal::foveal foveal_googletest)
  add_test(NAME c COMMAND c_tests --gtest_brief=1)

  add_executable(example_paged_attention examples/paged_attention.c)
  set_target_properties(example_paged_attention PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(example_paged_attention PRIVATE -Wpedantic)
  target_link_libraries(example_paged_attention PRIVATE foveal::c m)
  # The sanitizers' flags are C++'s.
  set_target_properties(example_paged_attention PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME example_paged_attention COMMAND example_paged_attention)
  cmake_language(DEFER CALL add_dependencies cpp_tests c_tests example_paged_attention)
endif()
