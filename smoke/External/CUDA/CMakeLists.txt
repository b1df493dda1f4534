# The defaults are upstream's. No recent toolkit gets a test with the first, and
# the second compiles for a link that it does not ask for.
set(CUDA_GPU_ARCH sm_35 CACHE STRING "The architectures to compile for")
option(CUDA_NEW_DRIVER "Compile relocatable code with the new driver" ON)

set(DEVICE_SECTION .nv_fatbin)
list(TRANSFORM CUDA_GPU_ARCH PREPEND --offload-arch= OUTPUT_VARIABLE options)
if(CUDA_NEW_DRIVER)
  list(APPEND options -fgpu-rdc --offload-new-driver)
endif()

add_custom_target(cuda-tests-simple COMMENT "Building the CUDA programs")
smoke_check(check-cuda-simple)

# Upstream knows a toolkit by two numbers, and passes over any other name.
file(GLOB roots "${TEST_SUITE_EXTERNALS_DIR}/cuda/cuda-*")
foreach(root IN LISTS roots)
  if(NOT root MATCHES "/cuda-([0-9]+[.][0-9]+)$")
    continue()
  endif()
  if(CMAKE_MATCH_1 VERSION_LESS 12 OR NOT sm_35 IN_LIST CUDA_GPU_ARCH)
    smoke_kernels(
      cuda-tests-simple cuda-${CMAKE_MATCH_1}
      "-xcuda;--cuda-path=${root};${options}"
      "${root}/lib64/libcudart.so;-Wl,-rpath,${root}/lib64")
  endif()
endforeach()
