# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# With --build-to FILE, the script builds the compiler and packs it into FILE. With --test-from FILE,
# the script runs the remaining steps with that compiler, on this machine or another.
has_halves=1
declare -A skipped

# Keeps the steps of one half, and adds the step that writes or reads $archive.
plan_half() {
  local name others=()
  [[ $archive && ${steps[0]} == container ]] || usage
  archive=$(realpath -m -- "$archive")
  if [[ $half == --build-to ]]; then
    rm -f -- "$archive"
    step pack-toolchain halt pack_toolchain
    others=("${test_steps[@]}")
  elif use_built_commits; then
    step unpack-toolchain halt unpack_toolchain
    steps=(container unpack-toolchain "${steps[@]:1:${#steps[@]}-2}")
    others=("${build_steps[@]}")
  else
    echo "The compiler was built in another image or on another architecture, so this worker builds its own."
  fi
  for name in "${others[@]}"; do skipped[$name]=1; done
}

# Workers can have different images, during an upgrade or because one of them is held.
platform() { echo "$(uname -m)-${BOTYARD_LOCK:-}"; }

# The file .built-with comes first, so that it can be read without decompressing the rest. LLVM installs
# no lit, so the tests take the build tree's.
pack_toolchain() {
  local paths=(.built-with install)
  if [[ -e $build/bin/llvm-lit ]]; then paths+=(build/bin/llvm-lit); fi
  touch -- "$results/commits"
  platform | cat -- - "$results/commits" >"$work/.built-with"
  show tar --create --use-compress-program='gzip -1' --file "$archive.new" --directory "$work" "${paths[@]}"
  mv -- "$archive.new" "$archive"
}

unpack_toolchain() {
  rm -rf -- "$build" "$install"
  show tar --extract --gzip --file "$archive" --directory "$work"
}

# Makes the step `sources` fetch the commits that the compiler was built with, though a branch may have
# moved since. The function fails if the compiler was built on another platform.
use_built_commits() {
  local built_on name commit
  {
    # If the archive cannot be read, the step unpack-toolchain says so.
    read -r built_on || return 0
    while read -r name commit; do
      if [[ $name == llvm ]]; then BUILDBOT_REVISION=$commit; fi
      name=${name^^}
      export "BOTYARD_${name//[-.]/_}_REVISION=$commit"
    done
  } < <(tar --extract --gzip --occurrence --to-stdout --file "$archive" .built-with)
  [[ $built_on == "$(platform)" ]]
}
