# The Python package keeps its shared libraries side by side. `python_package` copies them into
# python/foveal/, so that the checkout can be imported; a wheel gets them by install().
add_custom_target(python_package)

function(foveal_add_to_python_package target)
  if(NOT FOVEAL_BUILD_PYTHON)
    return()
  endif()
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION foveal COMPONENT python)
    return()
  endif()
  set_target_properties(${target} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
  set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "$ORIGIN")
  add_custom_target(${target}_in_package
    COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:${target}>
            ${PROJECT_SOURCE_DIR}/python/foveal/
    DEPENDS ${target})
  add_dependencies(python_package ${target}_in_package)
endfunction()
