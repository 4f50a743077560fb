# The C++ package: find_package(foveal) gives the target foveal::foveal.
configure_file(cmake/exports.map.in exports.map @ONLY)
target_link_options(foveal PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)
# Its calls to its own exported functions then go straight to them.
target_link_options(foveal PRIVATE LINKER:-Bsymbolic-functions)
set_property(TARGET foveal APPEND PROPERTY LINK_DEPENDS ${PROJECT_BINARY_DIR}/exports.map)
if(NOT FOVEAL_BUILD_PYTHON)  # A wheel cannot hold the links that go with a versioned name.
  set_target_properties(foveal PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

if(SKBUILD)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/foveal)
install(TARGETS foveal EXPORT foveal LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/foveal DESTINATION include PATTERN internal EXCLUDE)
install(EXPORT foveal NAMESPACE foveal:: FILE foveal-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(foveal-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/foveal-config-version.cmake DESTINATION ${package_folder})
