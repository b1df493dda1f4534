# shellcheck shell=bash disable=SC2034 # The steps that follow this text use its variables.
# usage: SCRIPT [--from STEP] [--to STEP] [--skip STEP]... [--jobs N] [--list]
#
# The script works in $BOTYARD_WORK, which defaults to the current directory. It leaves lit's reports
# in $BOTYARD_RESULTS.
set -u -o pipefail
exec 2>&1 </dev/null

work=${BOTYARD_WORK:-$PWD}
results=${BOTYARD_RESULTS:-$work/results}
jobs=${BOTYARD_JOBS:-$(nproc)}
link_jobs=${BOTYARD_LINK_JOBS:-1}
gpu_arch=${BOTYARD_GPU_ARCH:-}
src=${BOTYARD_SOURCES:-$work/src} build=$work/build install=$work/install
lit=$build/bin/llvm-lit

# An image's timestamps are clamped, so ccache must identify a compiler by its content. Nothing is
# edited during a build, so ccache can also trust a header that was generated a moment ago.
export CCACHE_COMPILERCHECK=content CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
export CCACHE_STATSLOG=$results/ccache.log TERM=dumb

# The exit status of a step that ran no test. This status fails the run, even in a `warn` step.
no_tests=86

fail() { echo "error: $*"; exit 1; }
show() { echo "+ ${*@Q}"; "$@"; }
untested() { echo "error: $*"; exit "$no_tests"; }
fresh() { rm -rf -- "$@"; mkdir -p -- "$@"; }

# check_container MACHINES TOOL...
check_container() {
  local tool
  [[ " $1 " == *" $(uname -m) "* ]] || fail "the machine is $(uname -m), and the profile needs $1"
  for tool in "${@:2}"; do
    command -v "$tool" >/dev/null || fail "the image has no $tool; add it to the image's packages"
  done
  python3 -c 'import psutil' || fail "lit needs python3-psutil to stop a test that hangs"
  echo "machine $(uname -m), jobs $jobs, link jobs $link_jobs, GPU ${BOTYARD_GPU:-none} $gpu_arch"
}

# report_tests REPORT COMMAND... runs COMMAND, and saves lit's JSON results in REPORT. The command may
# start lit several times, and each lit would overwrite a regular file. So every lit writes to a pipe,
# and REPORT holds the JSON documents one after another.
report_tests() {
  {
    (
      exec 5>&1 >&4
      local pipe=/proc/$BASHPID/fd/5
      (LIT_OPTS="${LIT_OPTS:-} -o $pipe" show "${@:2}") 4>&- 5>&-
      exit
    ) | cat >"$1"
  } 4>&1
}

# leave_out PATTERN keeps lit from running the tests that match.
leave_out() { left_out=${left_out:+$left_out|}$1; }
left_out=${LIT_FILTER_OUT:-}

# Linux limits an environment variable to 128 KiB, so a long filter goes into a file. lit can read
# options from a file from LLVM 15 on.
pass_filter_to_lit() {
  if (($(wc -c <<<"$left_out") > 120000)); then
    printf -- '--filter-out=%s\n' "$left_out" >"$results/lit-options"
    LIT_OPTS+=" '@$results/lit-options'"
  elif [[ $left_out ]]; then
    export LIT_FILTER_OUT=$left_out
  fi
}

# run_tests TIMEOUT EXCLUDED COMMAND... fails unless at least one test runs. If $must_run is set, only
# tests in the lit suite of that name count.
run_tests() {
  local report=$results/$step${sdk_name:+@$sdk_name}.json status=0
  local ran='"(X?PASS|X?FAIL|FLAKYPASS|NOCHANGE|TIMEOUT|UNRESOLVED)"'
  export LIT_OPTS="-v -j$jobs --timeout=$1 ${LIT_OPTS:-}"
  if [[ $2 ]]; then leave_out "$2"; fi
  pass_filter_to_lit
  report_tests "$report" "${@:3}" || status=$?
  # lit writes each key on a line of its own, and a test's code before its name.
  awk -v ran="$ran" -v name="\"${must_run:+$must_run ::}" '
    $1 == "\"code\":" { has_run = $2 ~ ran }
    $1 == "\"name\":" && has_run && index($0, name) { found = 1 }
    END { exit !found }' "$report" || untested "no test ran${must_run:+ in $must_run}"
  # With some of its options, lit exits with 0 after a failure.
  if grep -Eq '^ *"code": "(FAIL|XPASS|UNRESOLVED|TIMEOUT|NOEXE)"' "$report"; then ((status)) || status=1; fi
  return "$status"
}

# step NAME halt|continue|warn COMMAND [NEEDS] declares a step. The step is skipped if the step called
# NEEDS has failed.
steps=()
declare -A on_failure action needs failed skipped
step() {
  steps+=("$1")
  on_failure[$1]=$2 action[$1]=$3 needs[$1]=${4:-$1}
}

# BUILDBOT_BLAMELIST shows that llvm-zorg's AnnotatedCommand runs this script. AnnotatedCommand lags
# behind the output: it queues the steps, and opens one at a time. A step ignores each marker that
# arrived before the step was opened, so mark_step repeats its marker until the step is open.
# The script cannot ask the master when that is, so it estimates. It allows $master_lag seconds for its
# output to arrive, and the same again for each step in the queue. $opened_by is the value of $SECONDS
# by which the current step is assumed to be open.
is_annotated=${BUILDBOT_BLAMELIST:+1} master_lag=5 opened_by=0

# A marker counts only at the start of a line.
marker() { printf '\n@@@%s@@@\n' "$1"; }

open_step() {
  marker "BUILD_STEP $1"
  opened_by=$(((opened_by > SECONDS + master_lag ? opened_by : SECONDS + master_lag) + master_lag))
}

mark_step() {
  marker "$1"
  while [[ $is_annotated ]] && ((SECONDS < opened_by)); do
    sleep 1
    marker "$1"
  done
}

# Prints the cgroup's count of the processes that were killed for lack of memory.
memory_kills() { grep -hs '^oom_kill ' /sys/fs/cgroup/{memory.events,memory/memory.oom_control}; }

# Runs $step, and leaves the step's exit status in $status. The function does not return that status,
# because bash ignores `set -e` inside any command whose status is tested.
run_step() {
  local kills
  kills=$(memory_kills)
  open_step "$step"
  (set -e; eval "${action[$step]}")
  status=$?
  [[ $(memory_kills) == "$kills" ]] || echo "error: the kernel killed a process for lack of memory"
  ((status)) || return 0
  failed[$step]=1
  if [[ ${on_failure[$step]} == warn ]] && ((status != no_tests)); then
    mark_step STEP_WARNINGS
    status=0
  else
    mark_step STEP_FAILURE
  fi
}

position() {
  local index
  for index in "${!steps[@]}"; do
    if [[ ${steps[index]} == "$1" ]]; then echo "$index"; return; fi
  done
  echo "error: there is no step '$1'; the steps are ${steps[*]}" >&2
  return 2
}

usage() {
  echo "usage: $0 [--from STEP] [--to STEP] [--skip STEP]... [--jobs N] [--list]" \
    ${has_halves:+"[--build-to FILE | --test-from FILE]"}
  exit 2
}

main() {
  local first=0 last=$((${#steps[@]} - 1)) red=0 step status half='' archive
  while (($#)); do
    case $1 in
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
      --from) first=$(position "${2:-}") || exit ;;
      --to) last=$(position "${2:-}") || exit ;;
      --skip) position "${2:-}" >/dev/null && skipped[$2]=1 || exit ;;
      --jobs) jobs=${2:-$jobs} ;;
      --build-to | --test-from) half=$1 archive=${2:-}; [[ ${has_halves:-} ]] || usage ;;
      --list) printf '%s\n' "${steps[@]}"; exit ;;
      *) usage ;;
    esac
    shift 2 || shift
  done
  ((first <= last)) || { echo "error: --from comes after --to"; exit 2; }
  mkdir -p -- "$results" && rm -f -- "$results"/{ccache.log,commits} || exit
  steps=("${steps[@]:first:last-first+1}")
  if [[ $half ]]; then plan_half; fi
  for step in "${steps[@]}"; do
    if [[ ${skipped[$step]:-}${failed[${needs[$step]}]:-} ]]; then continue; fi
    run_step
    ((status)) || continue
    red=1
    if [[ ${on_failure[$step]} == halt ]]; then break; fi
  done
  # AnnotatedCommand applies the exit status to whichever step it has reached, which may be the wrong
  # step. So the script exits with 0, and relies on the markers to make the build red.
  if [[ $is_annotated ]]; then exit 0; fi
  # A nonzero exit status also fails the step that is open. If the last step passed, open another step
  # to receive the failure.
  if ((red && !status)); then printf '\n@@@BUILD_STEP verdict@@@\nfailed: %s\n' "${!failed[*]}"; fi
  exit "$red"
}
