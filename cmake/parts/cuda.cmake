# The CUDA back end. It needs no toolkit: the kernels go in as text, for NVRTC.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/cuda/host/*.cpp)
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS src/portable/*.h src/cuda/device/*.h)

set(embedded_source ${PROJECT_BINARY_DIR}/generated/kernel_headers.cpp)
add_custom_command(
  OUTPUT ${embedded_source}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${embedded_source} -P
          ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  DEPENDS ${kernel_headers} ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake
  COMMENT "Embedding the kernel headers")

target_sources(foveal_objects PRIVATE ${cuda_sources} ${embedded_source})
set_source_files_properties(src/cuda/host/kernel_store.cpp
                            PROPERTIES COMPILE_DEFINITIONS FOVEAL_VERSION="${PROJECT_VERSION}")
