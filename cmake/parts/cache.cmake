# These loops are left to the compiler's vectoriser, which needs to turn their branches into selects.
set_source_files_properties(src/cpu/cache/transfer.cpp src/cpu/cache/kernels.cpp
                            PROPERTIES COMPILE_FLAGS "-O3 -fno-trapping-math")
