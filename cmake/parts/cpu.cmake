# The CPU back end.
find_package(OpenMP REQUIRED COMPONENTS CXX)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.cpp)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER cpu_sources EXCLUDE REGEX "/kernels/x86/")
endif()
target_sources(foveal_objects PRIVATE ${cpu_sources})
set_source_files_properties(src/cpu/parallel.cpp PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
target_link_libraries(foveal_objects PUBLIC ${OpenMP_CXX_LIBRARIES})

# Only these files are built for more than the baseline; src/cpu/device.cpp picks among them.
set(avx2 -mavx2 -mfma -mf16c)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12's own AVX-512 header sets these off.
  list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
set(avx512_bf16 ${avx512} -mavx512bf16)
set(amx ${avx512} -mamx-tile -mamx-bf16)
foreach(instruction_set avx2 avx512 avx512_bf16 amx)
  set_source_files_properties(src/cpu/kernels/x86/${instruction_set}.cpp
                              PROPERTIES COMPILE_OPTIONS "${${instruction_set}}")
endforeach()
