# These defaults are upstream's, and neither works. With sm_35, a recent toolkit
# gets no tests. CUDA_NEW_DRIVER compiles code that needs a device link step,
# but the link command does not ask for that step.
set(CUDA_GPU_ARCH sm_35 CACHE STRING "The architectures to compile for")
option(CUDA_NEW_DRIVER "Compile relocatable code with the new driver" ON)

set(DEVICE_SECTION .nv_fatbin)
list(TRANSFORM CUDA_GPU_ARCH PREPEND --offload-arch= OUTPUT_VARIABLE options)
if(CUDA_NEW_DRIVER)
  list(APPEND options -fgpu-rdc --offload-new-driver)
endif()

add_custom_target(cuda-tests-simple COMMENT "Building the CUDA programs")
smoke_check(check-cuda-simple)

# Upstream recognises a toolkit only as cuda-MAJOR.MINOR, and skips other names.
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
