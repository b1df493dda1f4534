# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# How LLVM's runtimes are configured and tested. Each LIST is a CMake list.

# list ITEM...
list() { local IFS=';'; echo "$*"; }

# has NAME LIST
has() { [[ ";$2;" == *";$1;"* ]]; }

# without NAME LIST
without() {
  local list=";$2;"
  list=${list//;$1;/;}
  list=${list#;}
  echo "${list%;}"
}

# runtime_options HOST-LIST GPU-LIST sets $options.
runtime_options() {
  local host=$1 gpu=$2 prefix caches=
  has_offload || host=$(without offload "$host")
  # Until LLVM 22, the host's build made OpenMP's device runtime too.
  [[ -d $src/llvm/openmp/device ]] || gpu=$(without openmp "$gpu")
  options=(-DLLVM_ENABLE_RUNTIMES="$host")
  if [[ $gpu ]]; then
    prefix=-DRUNTIMES_$(gpu_triple)
    options+=(-DLLVM_RUNTIME_TARGETS="default;$(gpu_triple)" "${prefix}_LLVM_ENABLE_RUNTIMES=$gpu")
  fi
  # With a C library on the GPU, compiler-rt builds more than its builtins, and libc++ can be built.
  if has libc "$gpu"; then
    if has compiler-rt "$gpu"; then caches+=";$(gpu_cache compiler-rt)"; fi
    if has libcxx "$gpu"; then caches+=";$(gpu_cache libcxx)"; fi
    options+=("${prefix}_CACHE_FILES=${caches#;}" "${prefix}_RUNTIMES_USE_LIBC=llvm-libc")
  fi
  if [[ ${vendor:-} == nvidia ]] && has offload "$1"; then
    options+=(-D"$(cuda_root_variable)=$sdk")
  fi
}

# lacks_gpu_runtime RUNTIME says whether the toolchain lacks openmp or libc for the GPU. Until LLVM 22,
# the host's build made OpenMP's device runtime.
lacks_gpu_runtime() {
  case $1 in
    openmp) [[ -d $src/llvm/openmp/device && ! -e $install/lib/$(gpu_triple)/libompdevice.a ]] ;;
    libc) [[ ! -e $install/lib/$(gpu_triple)/libc.a ]] ;;
  esac
}

# Some of OpenMP's tests bind threads to CPUs by number, and a worker may have been given other CPUs.
leave_out_tests_of_other_cpus() {
  if ! { taskset -c 0 true && taskset -c 1 true; } 2>/dev/null; then
    echo "Leaving out affinity/format/proc_bind.c: it names CPUs 0 and 1, and this worker has others"
    leave_out ' :: affinity/format/proc_bind\.c$'
  fi
}
