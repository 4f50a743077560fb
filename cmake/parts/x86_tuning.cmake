# A call clears and copies dozens of views and parameters. By default GCC does that with `rep stos`
# and `rep movs`, which take longer to start than the work itself. Tuned for Skylake, it uses vector
# moves or the C library, and still needs nothing beyond the baseline. The CPU's kernels, whose
# loops the tuning would change, are left alone.
if(NOT x86 OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  return()
endif()

set(host_sources ${sources} ${binding_sources})
list(FILTER host_sources EXCLUDE REGEX "/src/(tile|kernels/[^/]*/cpu)/")
set_property(SOURCE ${host_sources} APPEND PROPERTY COMPILE_OPTIONS -mtune=skylake)
