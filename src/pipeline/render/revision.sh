# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# These functions handle what upstream has renamed or moved. Each inspects the source that is being built.

gpu_triple() {
  if [[ $vendor == nvidia ]]; then
    echo nvptx64-nvidia-cuda
  elif grep -qs amdgpu-amd-amdhsa "$src"/llvm/offload/CMakeLists.txt; then
    echo amdgpu-amd-amdhsa
  else
    echo amdgcn-amd-amdhsa
  fi
}

# Before LLVM 19, offload was the directory openmp/libomptarget.
has_offload() { [[ -d $src/llvm/offload ]]; }
offload_target() { if has_offload; then echo check-offload; else echo check-libomptarget; fi; }

# Prints the major version of the source, or nothing if the source does not state it.
llvm_version() {
  cat "$src"/llvm/{cmake/Modules/LLVMVersion.cmake,llvm/CMakeLists.txt} 2>/dev/null |
    sed -n 's/^ *set(LLVM_VERSION_MAJOR \([0-9]*\)).*/\1/p' || true
}

# gpu_cache RUNTIME prints the path of the CMake cache that configures the runtime for the GPU.
# Until LLVM 23, compiler-rt had one cache for both vendors.
gpu_cache() {
  local caches=$src/llvm/$1/cmake/caches name=AMDGPU
  if [[ $vendor == nvidia ]]; then name=NVPTX; fi
  if [[ -e $caches/GPU.cmake ]]; then name=GPU; fi
  echo "$caches/$name.cmake"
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
    fail "this revision's check-libc does not say which tests ran; botyard needs LLVM 23 or newer"
}

# first_target TARGET... prints the first TARGET that exists in $tree, or the last TARGET if none exists.
first_target() {
  local target
  for target; do
    if ninja -C "$tree" -t query "$target" >/dev/null 2>&1; then break; fi
  done
  echo "$target"
}
