# The CPU back end.
find_package(OpenMP REQUIRED COMPONENTS CXX)
string(REGEX MATCH "x86_64|AMD64" x86 "${CMAKE_SYSTEM_PROCESSOR}")
if(x86)
  file(GLOB x86_sources CONFIGURE_DEPENDS src/tile/simd/x86/*.cpp)
  target_sources(foveal_objects PRIVATE ${x86_sources})
endif()
set_source_files_properties(src/runtime/cpu/parallel.cpp PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
target_link_libraries(foveal_objects PUBLIC ${OpenMP_CXX_LIBRARIES})

# Only these files are built for more than the baseline; src/runtime/cpu/device.cpp picks among them.
set(avx2 -mavx2 -mfma -mf16c -mprfchw)
set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12's own AVX-512 header sets these off.
  list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
set(avx512_bf16 ${avx512} -mavx512bf16)
set(amx ${avx512} -mamx-tile -mamx-bf16)
foreach(instruction_set avx2 avx512 avx512_bf16 amx)
  set_source_files_properties(src/tile/simd/x86/${instruction_set}.cpp
                              PROPERTIES COMPILE_OPTIONS "${${instruction_set}}")
endforeach()

if(FOVEAL_BUILD_TESTS AND x86)
  enable_testing()
  foreach(instruction_set portable avx2 avx512 avx512_bf16)
    add_test(NAME cpu_${instruction_set}
             COMMAND tile_tests --gtest_brief=1 --gtest_filter=CpuKernels.*)
    set_tests_properties(cpu_${instruction_set}
                         PROPERTIES ENVIRONMENT FOVEAL_CPU_ISA=${instruction_set})
  endforeach()
  add_test(NAME cpu_no_shared_symbols
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:foveal_objects>"
                   -P ${PROJECT_SOURCE_DIR}/tests/tile/simd/no_shared_symbols.cmake)
endif()
