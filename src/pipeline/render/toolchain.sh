# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# The directory of the compiler under test. By default, it is the compiler that this script installs.
toolchain=${BOTYARD_TOOLCHAIN:-$install}

# The image's own compiler, with which llvm-test-suite builds the tools that run and judge the tests.
host_cc=$(command -v cc || command -v clang)

# Gives the installation a random id, so that a later run can check that no build has replaced it.
write_build_id() {
  mkdir -p -- "$install"
  tee "$install/.build-id" "$results/build-id" </proc/sys/kernel/random/uuid
}

# Prints the directory of the image's clang. Debian's /usr/bin/clang is a link into /usr/lib/llvm-N.
image_toolchain() {
  local clang
  clang=$(realpath -- "$(command -v clang || echo /usr/bin/clang)")
  echo "${clang%/bin/*}"
}

# Selects $toolchain and a lit for this step. ccache is disabled, because the compiler itself is being
# tested, so no result may come from a cache.
use_toolchain() {
  local id=
  install=$toolchain build=${toolchain%/*}/build
  export CCACHE_DISABLE=1 PATH="$install/bin:$PATH"
  if [[ -e $install/.build-id ]]; then id=$(tee "$results/build-id" <"$install/.build-id"); fi
  [[ $id == "${BOTYARD_BUILD_ID:-$id}" ]] || fail "a later build has replaced that toolchain"
  [[ -x $install/bin/clang ]] || fail "there is no clang in $install/bin"
  echo "Testing $install/bin/clang${id:+, of the build $id}"
  # LLVM does not install lit, and the lit in a toolchain of unpacked packages cannot start. So use the
  # first lit that does start.
  for lit in "$build/bin/llvm-lit" "$(command -v lit)" /usr/lib/llvm-*/{bin/lit,build/utils/lit/lit.py}; do
    if "$lit" --version >/dev/null 2>&1; then return; fi
  done
  fail "there is no lit; add llvm-N-tools to the image's packages, where N is its clang's version"
}
