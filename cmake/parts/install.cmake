# The C++ package: find_package(foveal) gives the target foveal::foveal.
target_link_options(foveal PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_property(TARGET foveal APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)

if(SKBUILD)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/foveal)
install(TARGETS foveal EXPORT foveal LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/foveal DESTINATION include)
install(EXPORT foveal NAMESPACE foveal:: FILE foveal-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(foveal-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/foveal-config-version.cmake DESTINATION ${package_folder})
