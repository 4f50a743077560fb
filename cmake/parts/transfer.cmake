# These loops are left to the compiler's vectoriser, which needs to turn their branches into selects.
set_source_files_properties(src/kernels/transfer/cpu/transfer.cpp src/kernels/transfer/cpu/merge.cpp
                            PROPERTIES COMPILE_FLAGS "-O3 -fno-trapping-math")
