set(CUDA_GPU_ARCH native CACHE STRING "The architectures to compile for")
list(TRANSFORM CUDA_GPU_ARCH PREPEND --offload-arch= OUTPUT_VARIABLE archs)

add_custom_target(cuda-tests-simple COMMENT "Building the CUDA programs")
smoke_check(check-cuda-simple)

# Upstream knows a toolkit by two numbers, and passes over any other name.
file(GLOB roots "${TEST_SUITE_EXTERNALS_DIR}/cuda/cuda-*")
foreach(root IN LISTS roots)
  if(root MATCHES "/cuda-([0-9]+[.][0-9]+)$")
    smoke_kernels(
      cuda-tests-simple cuda-${CMAKE_MATCH_1}
      "-xcuda;--cuda-path=${root};${archs}"
      "${root}/lib64/libcudart.so;-Wl,-rpath,${root}/lib64")
  endif()
endforeach()
