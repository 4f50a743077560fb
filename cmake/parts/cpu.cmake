# The CPU back end.
find_package(OpenMP REQUIRED COMPONENTS CXX)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.cpp)
target_sources(foveal_objects PRIVATE ${cpu_sources})
set_source_files_properties(src/cpu/parallel.cpp PROPERTIES COMPILE_FLAGS "${OpenMP_CXX_FLAGS}")
target_link_libraries(foveal_objects PUBLIC ${OpenMP_CXX_LIBRARIES})
