# botyard's smoke suite: a few programs with known output. The suite has the
# same variables and targets as llvm-test-suite, so one script can run either.
cmake_minimum_required(VERSION 3.20)
project(smoke C CXX)

set(TEST_SUITE_SUBDIRS SingleSource CACHE STRING "The directories to build")
set(TEST_SUITE_EXTERNALS_DIR "" CACHE PATH "Has hip/rocm-* and cuda/cuda-*")
set(TEST_SUITE_LIT lit CACHE FILEPATH "Runs the tests")
set(TEST_SUITE_HOST_CC cc CACHE STRING "Builds the suite's own tools")
set(TEST_SUITE_EXTRA_C_FLAGS "" CACHE STRING "Added to CMAKE_C_FLAGS")
set(TEST_SUITE_EXTRA_CXX_FLAGS "" CACHE STRING "Added to CMAKE_CXX_FLAGS")
option(TEST_SUITE_RUN_BENCHMARKS "Run the programs once they are built" ON)
option(TEST_SUITE_COLLECT_CODE_SIZE "Ignored: nothing is measured" OFF)
option(TEST_SUITE_COLLECT_COMPILE_TIME "Ignored: nothing is measured" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
string(APPEND CMAKE_C_FLAGS " ${TEST_SUITE_EXTRA_C_FLAGS}")
string(APPEND CMAKE_CXX_FLAGS " ${TEST_SUITE_EXTRA_CXX_FLAGS}")

# Like upstream's timeit, this tool is built by the host's compiler, not by the
# compiler under test.
set(HAS_SECTION "${PROJECT_BINARY_DIR}/has-section")
add_custom_command(
  OUTPUT "${HAS_SECTION}"
  COMMAND "${TEST_SUITE_HOST_CC}" -o "${HAS_SECTION}"
          "${PROJECT_SOURCE_DIR}/tools/has-section.c"
  COMMENT "Building the suite's tool")
add_custom_target(tools DEPENDS "${HAS_SECTION}" COMMENT "Built the tools")

set(SUITE_NAME smoke)
if(NOT TEST_SUITE_RUN_BENCHMARKS)
  set(SUITE_NAME "smoke (compile only)")
endif()
file(WRITE "${PROJECT_BINARY_DIR}/lit.site.cfg" "import lit.formats
config.name = '${SUITE_NAME}'
config.suffixes = ['.test']
config.test_format = lit.formats.ShTest()
")

# Adds a program and its test. The program's stdout and stderr together must
# match the .reference_output file beside the source. If DEVICE_SECTION is set,
# the program must also have that ELF section, which holds the GPU code.
function(smoke_program name source)
  get_filename_component(source "${source}" ABSOLUTE)
  add_executable(${name} "${source}")
  add_dependencies(${name} tools)
  set(program "'${CMAKE_CURRENT_BINARY_DIR}/${name}'")
  # Check first: if the program is missing, lit waits for its whole timeout.
  set(commands "RUN: test -x ${program}\n")
  if(DEVICE_SECTION)
    string(APPEND commands
           "RUN: '${HAS_SECTION}' ${program} ${DEVICE_SECTION}\n")
  endif()
  if(TEST_SUITE_RUN_BENCHMARKS)
    string(REGEX REPLACE "[.][a-z]+$" ".reference_output" wanted "${source}")
    string(APPEND commands "RUN: ${program} > %t 2>&1 || echo failed >> %t\n")
    string(APPEND commands "RUN: diff '${wanted}' %t\n")
  endif()
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/${name}.test" "${commands}")
endfunction()

# Adds a target that runs this directory's tests, once they have been built.
function(smoke_check target)
  add_custom_target(
    ${target} COMMAND "${TEST_SUITE_LIT}" "${CMAKE_CURRENT_BINARY_DIR}"
    COMMENT "Running the smoke suite" USES_TERMINAL)
endfunction()

foreach(directory IN LISTS TEST_SUITE_SUBDIRS)
  add_subdirectory(${directory})
endforeach()
smoke_check(check)
