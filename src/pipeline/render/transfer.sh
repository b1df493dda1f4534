# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# With --build-to FILE, the script builds the compiler and packs it into FILE. With --test-from FILE,
# the script runs the remaining steps with that compiler, on this machine or another.
shares_build=true

# Keeps the steps of one half, and adds the step that writes or reads $archive.
plan_transfer() {
  local name others=("${test_steps[@]}")
  [[ $archive ]] || usage
  archive=$(realpath -m -- "$archive")
  if [[ $transfer == --build-to ]]; then
    rm -f -- "$archive"
    step pack-toolchain halt pack_toolchain
  else
    others=("${build_steps[@]}")
    steps=("${steps[0]}" unpack-toolchain "${steps[@]:1}")
    on_failure[unpack-toolchain]=halt action[unpack-toolchain]=unpack_toolchain
    needs[unpack-toolchain]=unpack-toolchain
    use_built_commits
  fi
  for name in "${others[@]}"; do skipped[$name]=1; done
}

# The list of commits comes first, so that it can be read without decompressing the rest. The tests need
# the build tree's llvm-lit, because LLVM installs no lit.
pack_toolchain() {
  cat -- "$results/commits" >"$work/.commits" 2>/dev/null || true
  show tar --create --use-compress-program='gzip -1' --file "$archive.new" --directory "$work" \
    .commits install build/bin/llvm-lit
  mv -- "$archive.new" "$archive"
}

unpack_toolchain() {
  rm -rf -- "$build" "$install"
  show tar --extract --gzip --file "$archive" --directory "$work"
}

# Makes the step `sources` fetch the commits that the compiler was built with, though a branch may have
# moved since.
use_built_commits() {
  local name commit
  while read -r name commit; do
    if [[ $name == llvm ]]; then BUILDBOT_REVISION=$commit; fi
    name=${name^^}
    export "BOTYARD_${name//[-.]/_}_REVISION=$commit"
  done < <(tar --extract --gzip --occurrence --to-stdout --file "$archive" .commits)
}
