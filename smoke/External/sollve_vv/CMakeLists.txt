# These OpenMP offloading programs stand in for SOLLVE's tests.
set(TEST_SUITE_SYSTEM_GPU auto CACHE STRING "Ignored: these run on any GPU")
set(DEVICE_SECTION .llvm.offloading)

foreach(language IN ITEMS C CXX)
  foreach(kind IN ITEMS FLAGS LDFLAGS)
    set(_name TEST_SUITE_OFFLOADING_${language}_${kind})
    set(${_name} --offload-arch=native CACHE STRING "For offloading")
    separate_arguments(${language}_${kind} UNIX_COMMAND "${${_name}}")
  endforeach()
endforeach()

# Adds a program in C or CXX.
function(smoke_offloading name source language)
  smoke_program(${name} ${source})
  target_compile_options(${name} PRIVATE -fopenmp ${${language}_FLAGS})
  target_link_options(${name} PRIVATE -fopenmp ${${language}_LDFLAGS})
endfunction()

smoke_offloading(omp-map map.c C)
smoke_offloading(omp-reduction reduction.cpp CXX)
