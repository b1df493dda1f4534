# shellcheck shell=bash disable=SC2034,SC2154 # It shares its variables with the rest of the script.

# pin DIRECTORY makes a source its own git origin. Upstream's scripts fetch origin and reset to
# origin/main. In a pinned source, that reset keeps the revision that this run was given.
pin() {
  cd -- "$1" || return
  if [[ ! -d .git ]]; then
    git init --quiet
    git add --all --force
    git -c user.name=botyard -c user.email=botyard@localhost commit --quiet --message Source
  fi
  git checkout --quiet -B main
  git config remote.origin.url "$1"
  git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
  git fetch --quiet origin
  git branch --quiet --set-upstream-to origin/main
}

# run_upstream SOURCE PATH ARGUMENT... runs the script at PATH in SOURCE, in the way that llvm-zorg's
# ScriptedBuilder and AnnotatedBuilder do.
run_upstream() {
  local script=$src/$1/$2 command source
  [[ -f $script ]] || fail "the source $1 has no $2"
  for source in llvm test-suite; do
    if [[ $source != "$1" && -d $src/$source ]]; then (pin "$src/$source"); fi
  done

  fresh "$build" "$work/bin"
  ln -sfn -- "$src/llvm" "$work/llvm.src"
  ln -sfn -- "$src/llvm" "$work/llvm-project"
  ln -s -- "$(command -v python3)" "$work/bin/python"
  export PATH=$PATH:$work/bin BUILDBOT_JOBS=${BUILDBOT_JOBS:-$jobs} NINJAOPT=${NINJAOPT:--j$jobs}
  export BUILDBOT_ROOT=$build BUILDBOT_REVISION=origin/main BUILDBOT_CLOBBER=
  export LLVM_ROOT=$src/llvm TESTSUITE_ROOT=$src/test-suite
  export EXTERNAL_DIR=${EXTERNAL_DIR:-${BOTYARD_EXTERNALS:-/Externals}}
  # OpenMP's AMD plugin opens libhsa by name, so it needs LD_LIBRARY_PATH. But a HIP program must load the
  # ROCm that it was linked with. So with several ROCm versions, only OpenMP's scripts get the variable.
  if [[ ${vendor:-} == amd ]] && { ((${#sdks[@]} == 1)) || [[ $2 == *openmp* ]]; }; then
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-$sdk/lib}
  fi

  if [[ $script == *.py ]]; then command=(python "$script"); else command=(bash "$script"); fi
  if [[ $1 == llvm ]]; then command+=(--workdir=.); else command+=(--jobs="$jobs"); fi
  # Set each of these options if the script accepts it. Their defaults suit only AMD's own machines.
  for option in --test-suite-src="$TESTSUITE_ROOT" --test-suite-externals="$EXTERNAL_DIR" \
    ${gpu_arch:+--amdgpu-arch="$gpu_arch"}; do
    if grep -qF -- "\"${option%%=*}\"" "$script"; then command+=("$option"); fi
  done
  cd -- "$build" || return
  report_tests "$results/$step.json" "${command[@]}" "${@:3}"
}
