set(AMDGPU_ARCHS native CACHE STRING "The architectures to compile for")
set(DEVICE_SECTION .hip_fatbin)
list(TRANSFORM AMDGPU_ARCHS PREPEND --offload-arch= OUTPUT_VARIABLE archs)

add_custom_target(hip-tests-simple COMMENT "Building the HIP programs")
add_custom_target(hip-tests-all COMMENT "Building every group")
add_dependencies(hip-tests-all hip-tests-simple)
smoke_check(check-hip-simple)
smoke_check(check-hip-all)

file(GLOB roots "${TEST_SUITE_EXTERNALS_DIR}/hip/rocm-*")
foreach(root IN LISTS roots)
  if(root MATCHES "-([0-9.]+)$")
    set(_link --hip-link -rtlib=compiler-rt -unwindlib=libgcc -frtlib-add-rpath)
    smoke_kernels(
      hip-tests-simple hip-${CMAKE_MATCH_1} "-xhip;--rocm-path=${root};${archs}"
      "--rocm-path=${root};${_link}")
  endif()
endforeach()
