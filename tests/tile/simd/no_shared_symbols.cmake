# Fails if an object built for a wide instruction set defines a function that another object could
# define too: the linker may keep the wide copy, and a narrower processor would then fault.
list(FILTER OBJECTS INCLUDE REGEX "/simd/x86/")
if(NOT OBJECTS)
  message(FATAL_ERROR "found no x86 kernels")
endif()
execute_process(COMMAND ${NM} --demangle ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [WT] [^\n]*foveal[^\n]*| W std::[^\n]*" shared "${symbols}")
if(shared)
  message(FATAL_ERROR "these may leak out of their instruction set: ${shared}")
endif()
