# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# What upstream has renamed or moved. Each answer is read from the source that is being built.

gpu_triple() {
  if [[ $vendor == nvidia ]]; then
    echo nvptx64-nvidia-cuda
  elif grep -qs amdgpu-amd-amdhsa "$src"/llvm/offload/CMakeLists.txt; then
    echo amdgpu-amd-amdhsa
  else
    echo amdgcn-amd-amdhsa
  fi
}

# Until LLVM 19, offload was the directory libomptarget of openmp.
has_offload() { [[ -d $src/llvm/offload ]]; }
offload_target() { if has_offload; then echo check-offload; else echo check-libomptarget; fi; }

# without NAME LIST
without() {
  local list=";$2;"
  list=${list//;$1;/;}
  list=${list#;}
  echo "${list%;}"
}

# runtime_options HOST-LIST GPU-LIST sets $options.
runtime_options() {
  local host=$1 gpu=$2
  has_offload || host=$(without offload "$host")
  # Until LLVM 22, the host's build made OpenMP's device runtime too.
  [[ -d $src/llvm/openmp/device ]] || gpu=$(without openmp "$gpu")
  options=(-DLLVM_ENABLE_RUNTIMES="$host")
  if [[ $gpu ]]; then
    options+=(-DLLVM_RUNTIME_TARGETS="default;$(gpu_triple)")
    options+=(-DRUNTIMES_"$(gpu_triple)"_LLVM_ENABLE_RUNTIMES="$gpu")
  fi
  if [[ ${vendor:-} == nvidia && ";$1;" == *";offload;"* ]]; then
    options+=(-D"$(cuda_root_variable)=$sdk")
  fi
}

cuda_root_variable() {
  if grep -rqs --include=CMakeLists.txt --include='*.cmake' CUDAToolkit "$src"/llvm/{offload,openmp}; then
    echo CUDAToolkit_ROOT
  else
    echo CUDA_TOOLKIT_ROOT_DIR
  fi
}

require_openmp_project() {
  grep -Eq '^set\(LLVM_[A-Z]+_PROJECTS .*openmp' "$src"/llvm/llvm/CMakeLists.txt ||
    fail "this revision builds OpenMP only as a runtime; use the profile openmp-cuda-runtime"
}

require_lit_in_libc() {
  [[ -e $src/llvm/libc/test/lit.cfg.py ]] ||
    fail "this revision's check-libc does not say which tests ran; it takes LLVM 23 or newer"
}

# first_target TARGET... The first that $tree has, or else the last.
first_target() {
  local target
  for target; do
    if ninja -C "$tree" -t query "$target" >/dev/null 2>&1; then break; fi
  done
  echo "$target"
}
