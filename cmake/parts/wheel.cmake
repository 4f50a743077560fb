# auditwheel would bundle OpenMP's runtime under a new name, and torch and foveal would then each
# have a pool of threads. Under its own name, the copy that is loaded first serves both.
option(FOVEAL_BUNDLE_OPENMP "Put GCC's OpenMP runtime in the wheel" OFF)
if(SKBUILD AND FOVEAL_BUNDLE_OPENMP AND OpenMP_gomp_LIBRARY)
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} openmp_runtime)
  install(PROGRAMS ${openmp_runtime} DESTINATION foveal RENAME libgomp.so.1 COMPONENT python)
endif()
