# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# select_gpu VENDOR sets $vendor, lists the vendor's SDKs in $sdks, and sets $sdk to the default SDK.
select_gpu() {
  local externals=${BOTYARD_EXTERNALS:-/Externals} link
  vendor=$1
  case $vendor in
    amd) sdks=("$externals"/hip/rocm-*) link=/opt/rocm ;;
    nvidia) sdks=("$externals"/cuda/cuda-*) link=/opt/cuda ;;
  esac
  sdk=${sdks[0]%/*}/${BOTYARD_DEFAULT_SDK:-none}
  if [[ -d $link ]]; then sdk=$(realpath -- "$link"); elif [[ ! -d $sdk ]]; then sdk=${sdks[0]}; fi
}

# select_archs ARCH... sets $gpu_archs to a CMake list of the worker's architecture and each ARCH.
select_archs() {
  local arch
  gpu_archs=$gpu_arch
  for arch; do
    if [[ $arch != "$gpu_arch" ]]; then gpu_archs+=";$arch"; fi
  done
}

# Without an SDK, llvm-test-suite would silently skip its GPU tests.
require_sdks() { [[ -d ${sdks[0]} ]] || untested "there is no ${sdks[0]}, so no test can run"; }

# amdgpu.ids is libdrm's table of GPU names. Without the table, libdrm prints a warning, and no HIP
# test's output matches the expected output.
require_amdgpu_ids() {
  [[ -e /usr/share/libdrm/amdgpu.ids ]] || ! compgen -G "${sdk%/*}/*/share/libdrm/amdgpu.ids" >/dev/null ||
    fail "the image has no /usr/share/libdrm/amdgpu.ids, so every HIP test would fail;" \
      "a lock of version 1 lacks the file, and 'botyard lock --update IMAGE' adds it"
}

# The major version of the clang under test, if it is known, and the SDKs that it is tested with.
tested_clang='' tested_sdks=()

# require_pair KIND FIRST END OLDEST NEWEST PROBLEM fails with PROBLEM if clang cannot use a tested SDK.
# An SDK of this KIND, with FIRST <= version < END, works only with clang OLDEST to NEWEST inclusive.
# FIRST and END are written as 100 * major + minor.
require_pair() {
  local clang=$tested_clang root version
  for root in "${tested_sdks[@]}"; do
    [[ $clang && ${root##*/} =~ ^$1-([0-9]+)\.([0-9]+) ]] || continue
    version=$((BASH_REMATCH[1] * 100 + BASH_REMATCH[2]))
    if ((version >= $2 && version < $3 && (clang < $4 || clang > $5))); then
      fail "clang $clang cannot use ${root##*/}: $6"
    fi
  done
}

# with_sdk COMMAND runs COMMAND with $sdk. It sets $sdk_name, which labels the command's results.
with_sdk() {
  require_sdks
  [[ $gpu_arch ]] || fail "set BOTYARD_GPU_ARCH to the GPU's architecture"
  sdk_name=${sdk##*/}
  echo "With $sdk_name, for $gpu_arch:"
  "$1"
}

# each_sdk COMMAND runs COMMAND once with each SDK, and continues after a failure.
each_sdk() {
  local status worst=0
  set +e
  for sdk in "${sdks[@]}"; do
    (set -e; with_sdk "$1")
    status=$?
    ((status)) || continue
    echo "error: $step failed with ${sdk##*/}"
    ((worst == no_tests)) || worst=$status
  done
  return "$worst"
}

# Creates $tree/Externals, which contains $sdk and no other SDK. The suite has no other way to select
# an SDK. The HIP tests download into `managed`, so that directory is not linked: each tree makes its own.
isolate_sdk() {
  local folder=${sdk%/*} entry
  mkdir -p -- "$tree/Externals/${folder##*/}"
  for entry in "$folder"/*; do
    if [[ $entry == "$sdk" || " ${sdks[*]} $folder/managed " != *" $entry "* ]]; then
      ln -s -- "$entry" "$tree/Externals/${folder##*/}"
    fi
  done
}

# Sets $flags to the flags that the compiler under test needs with $sdk.
find_sdk_flags() { mapfile -t flags < <(sdk_flags "$install/bin/clang" "$sdk" "$tree"); }

# The smoke suite tests only whether the GPU works with $sdk. If the ROCm is newer than the image's
# clang, that clang cannot read the ROCm's device libraries. The suite then uses the ROCm's own clang.
prefer_clang_that_reads_sdk() {
  local own=$sdk/lib/llvm
  if [[ -x $own/bin/clang ]] && ! "$install/bin/clang" --target=amdgcn-amd-amdhsa -nogpulib -w \
    -emit-llvm -c "$sdk/amdgcn/bitcode/ocml.bc" -o /dev/null 2>/dev/null; then
    echo "That clang cannot read the device libraries of $sdk_name, so $own/bin/clang stands in."
    install=$own PATH=$own/bin:$PATH
  fi
}

# OpenMP programs have no rpath, and OpenMP's AMD plugin opens libhsa by name, without a path.
find_offload_libraries() {
  export LD_LIBRARY_PATH=$install/lib/$triple:$install/lib:$sdk/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Limits $jobs to four, because a worker may have a hundred cores but has only one GPU. Upstream's CUDA
# builder also runs four tests at once.
limit_gpu_jobs() { jobs=$((jobs < 4 ? jobs : 4)); }

# check_external BUILD-STEP TARGET runs the tests through upstream's TARGET. That target runs no test
# unless every test builds, so if BUILD-STEP has failed, the function runs lit directly.
check_external() {
  if [[ ${failed[$1]:-} ]]; then "$lit" "$tree/External"; else ninja -C "$tree" -k 0 "$2"; fi
}
