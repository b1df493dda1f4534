# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# take_gpu VENDOR sets $sdks, and $sdk to the default one.
take_gpu() {
  local externals=${BOTYARD_EXTERNALS:-/Externals}
  vendor=$1
  case $vendor in
    amd) sdks=("$externals"/hip/rocm-*) sdk=/opt/rocm ;;
    nvidia) sdks=("$externals"/cuda/cuda-*) sdk=/opt/cuda ;;
  esac
  if [[ -d $sdk ]]; then sdk=$(realpath -- "$sdk"); else sdk=${sdks[0]}; fi
}

# llvm-test-suite would skip its tests without a word.
require_sdks() { [[ -d ${sdks[0]} ]] || untested "there is no ${sdks[0]}, so no test can run"; }

# with_sdk COMMAND runs it with $sdk, under whose name its results are kept.
with_sdk() {
  require_sdks
  [[ $gpu_arch ]] || fail "set BOTYARD_GPU_ARCH to the GPU's architecture"
  sdk_name=${sdk##*/}
  echo "With $sdk_name, for $gpu_arch:"
  "$1"
}

# each_sdk COMMAND. A failure with one SDK does not keep it from the next.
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

# Makes $tree/Externals, which has $sdk and none of its fellows: the suite has no other way to choose
# one. The HIP tests may write there, too.
isolate_sdk() {
  local folder=${sdk%/*} entry
  mkdir -p -- "$tree/Externals/${folder##*/}"
  for entry in "$folder"/*; do
    if [[ $entry == "$sdk" || " ${sdks[*]} " != *" $entry "* ]]; then
      ln -s -- "$entry" "$tree/Externals/${folder##*/}"
    fi
  done
}

# OpenMP's programs have no run path, and its AMD plugin opens libhsa by name.
find_offload_libraries() {
  export LD_LIBRARY_PATH=$install/lib/$triple:$install/lib:$sdk/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# A worker may have a hundred cores, and has one GPU. Upstream's CUDA builder runs four tests at once.
spare_the_gpu() { jobs=$((jobs < 4 ? jobs : 4)); }

# check_external BUILD-STEP TARGET. Upstream's target starts no test unless all of them were built.
check_external() {
  if [[ ${failed[$1]:-} ]]; then "$lit" "$tree/External"; else ninja -C "$tree" -k 0 "$2"; fi
}
