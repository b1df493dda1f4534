# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# These functions configure and test LLVM's runtimes. Each LIST is a CMake list.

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

# runtime_options HOST-LIST GPU-LIST sets $options to the CMake options that enable the listed runtimes.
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

# lacks_gpu_runtime openmp|libc succeeds if the toolchain lacks that runtime for the GPU. Until LLVM 22,
# the host's build made OpenMP's device runtime, so an older toolchain never counts as lacking openmp.
lacks_gpu_runtime() {
  case $1 in
    openmp) [[ -d $src/llvm/openmp/device && ! -e $install/lib/$(gpu_triple)/libompdevice.a ]] ;;
    libc) [[ ! -e $install/lib/$(gpu_triple)/libc.a ]] ;;
  esac
}

# Succeeds if compiler-rt has configured GPU tests in $tree. Otherwise it gives the step a warning.
# LLVM 23 renamed AMD's triple, and LLVM 23's compiler-rt builds nothing for the new triple.
has_gpu_builtins() {
  compgen -G "$tree/compiler-rt/test/builtins/Unit/*/lit.site.cfg.py" >/dev/null && return
  echo "warning: this revision's compiler-rt does not support $(gpu_triple), so it has no tests to run"
  mark_step STEP_WARNINGS
  return 1
}

# leave_out_of_openmp REASON TEST...
leave_out_of_openmp() {
  local test
  for test in "${@:2}"; do
    echo "Leaving out $test: $1"
    leave_out " :: ${test//./[.]}\$"
  done
}

# Some of OpenMP's tests assume that they can use all the host's CPUs, but a worker has only its share.
fit_openmp_tests_to_cpus() {
  local cpus
  cpus=$(python3 -c 'import os; print(len(os.sched_getaffinity(0)))')
  if ! { taskset -c 0 true && taskset -c 1 true; } 2>/dev/null; then
    leave_out_of_openmp 'it names CPUs that this worker lacks' affinity/format/proc_bind.c \
      affinity/format/affinity_display.1.c tasking/hidden_helper_task/affinity.cpp
  fi
  # By default the runtime makes as many threads as there are CPUs, and many tests expect several.
  if ((cpus < 4)); then
    export CHECK_OPENMP_ENV="OMP_NUM_THREADS=4 KMP_TEAMS_THREAD_LIMIT=1024 ${CHECK_OPENMP_ENV:-}"
  fi
  if ((cpus < 8)); then
    leave_out_of_openmp 'on the host it needs 8 CPUs' "$triple :: api/omp_host_call.c"
  fi
  if ((cpus < 2)); then
    leave_out_of_openmp 'it needs 2 CPUs' affinity/kmp-affinity-reset.c ompt/teams/parallel_team.c
  fi
}
