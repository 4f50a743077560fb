# The tests' SYCL libraries. They are libfoveal_sycl.so with stand_in/ ahead of src/ on the include
# path, which replaces one header.
set(stand_in -I${CMAKE_CURRENT_LIST_DIR}/stand_in)
foveal_sycl_objects(stand_in_objects stand_in SOURCES ${dpas_sources} FLAGS ${stand_in})
foveal_sycl_library(stand_in.so ${sycl_objects} ${stand_in_objects})

# A library in which these sources have a wrong layout.
function(foveal_plant file)
  foveal_sycl_objects(planted planted SOURCES ${ARGN} FLAGS ${stand_in} -DFOVEAL_PLANT_WRONG_LAYOUT)
  list(TRANSFORM planted REPLACE "^planted" "stand_in" OUTPUT_VARIABLE replaced)
  list(REMOVE_ITEM stand_in_objects ${replaced})
  foveal_sycl_library(${file} ${sycl_objects} ${stand_in_objects} ${planted})
endfunction()

foveal_plant(wrong_sample.so runtime/sycl/device/xe_sample.cpp)
foveal_plant(wrong_kernels.so kernels/attention/xe/device/bf16.cpp kernels/matmul/xe/device/kernel.cpp)

add_custom_target(foveal_sycl_tests DEPENDS ${sycl_library} stand_in.so wrong_sample.so wrong_kernels.so)
