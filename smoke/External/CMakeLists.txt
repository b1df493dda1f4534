# Like upstream's suite, this file skips HIP or CUDA if Externals lacks the SDK.

# Adds the kernels for one SDK, as dependencies of the target.
function(smoke_kernels target suffix compile_options link_options)
  foreach(kernel IN ITEMS math reduce saxpy)
    set(source "${PROJECT_SOURCE_DIR}/External/kernels/${kernel}.cu")
    set_source_files_properties("${source}" PROPERTIES LANGUAGE CXX)
    smoke_program(${kernel}-${suffix} "${source}")
    target_compile_options(${kernel}-${suffix} PRIVATE ${compile_options})
    target_link_options(${kernel}-${suffix} PRIVATE ${link_options})
    add_dependencies(${target} ${kernel}-${suffix})
  endforeach()
endfunction()

if(IS_DIRECTORY "${TEST_SUITE_EXTERNALS_DIR}/hip")
  add_subdirectory(HIP)
endif()
if(IS_DIRECTORY "${TEST_SUITE_EXTERNALS_DIR}/cuda")
  add_subdirectory(CUDA)
endif()
