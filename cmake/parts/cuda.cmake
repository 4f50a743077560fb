# The CUDA back end. It needs no toolkit: the kernels go in as text, for NVRTC.
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS src/*.h)

set(embedded_source ${PROJECT_BINARY_DIR}/generated/kernel_headers.cpp)
add_custom_command(
  OUTPUT ${embedded_source}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${embedded_source} -P
          ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${kernel_headers} ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  COMMENT "Embedding the kernel headers")

target_sources(foveal_objects PRIVATE ${embedded_source})
set_source_files_properties(src/runtime/jit/disk_cache.cpp src/runtime/jit/kernel_store.cpp
                            PROPERTIES COMPILE_DEFINITIONS FOVEAL_VERSION="${PROJECT_VERSION}")

if(FOVEAL_BUILD_TESTS)
  find_path(FOVEAL_CUDA_INCLUDE cuda.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  if(FOVEAL_CUDA_INCLUDE)
    set_source_files_properties(tests/runtime/cuda/driver_abi_test.cpp
                                PROPERTIES COMPILE_OPTIONS "-idirafter;${FOVEAL_CUDA_INCLUDE}")
  endif()
endif()
