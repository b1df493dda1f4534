# shellcheck shell=bash disable=SC2317,SC2329 # Some functions are called by name.
# The command of a run's container: launch.sh ARGUMENT..., with the script's path as $0.
#
# Its input has the probe, the script and the work volume's origin, each ended by a NUL, so that half
# a script never runs. The input costs the engine far less than an upload would.
#
# At the end it leaves a receipt in the results directory, with the digests of its input, its output and
# the results. botyard trusts nothing that does not match the receipt.
exec 2>&1
results=/botyard/results
IFS= read -rd '' probe && IFS= read -rd '' script && IFS= read -rd '' origin || exit
# The image's own PATH need not have the usual tools.
tool() { PATH=/usr/bin:/bin "$@"; }
printf %s "$script" >"$0" && tool chmod +x "$0" && tool mkfifo "$0.output" "$0.copy" || exit
if [[ $origin ]]; then tool rm -f /work/.origin && printf %s "$origin" >/work/.origin || exit; fi

# These two outlast a script that signals its whole process group.
(trap '' TERM HUP; PATH=/usr/bin:/bin exec tee "$0.copy" <"$0.output") &
copier=$!
(trap '' TERM HUP; PATH=/usr/bin:/bin exec sha256sum <"$0.copy" >"$0.digest") &
hasher=$!
trap 'kill -TERM "$(<"$0.pid")"' TERM HUP INT
exec 2>/dev/null
# bash can lose a child's status when a signal interrupts `wait`, so a shell that ignores signals waits.
(
  trap '' TERM HUP INT
  # The script and every test would otherwise ignore these signals too.
  (trap - TERM HUP INT QUIT; echo "$BASHPID" >"$0.pid"; (eval "$probe") && exec "$0" "$@") >"$0.output" 2>&1
  echo "$?" >"$0.status"
) &
waiter=$!
while kill -0 "$waiter"; do wait "$waiter"; done
# The status is missing if SIGKILL has ended the waiting shell.
read -r status <"$0.status" || status=137

# Waits for the output to end. The wait fails after 10 quiet seconds. Output may never stop, so the wait
# also fails after 60 seconds or 256 MiB. Time in which the output is held up by its reader does not count.
await_output() {
  local quiet=0 elapsed=0 first before copied second
  read -r _ first <"/proc/$copier/io"
  copied=$first
  while ((quiet <= 10 && elapsed <= 60 && copied - first < 1 << 28)); do
    before=$copied second=$SECONDS
    while ((SECONDS == second)); do
      kill -0 "$copier" || return 0
      tool sleep 0.01
    done
    read -r _ copied <"/proc/$copier/io"
    if has_unread_data "$0.output"; then
      quiet=0
    else
      quiet=$((copied == before ? quiet + 1 : 0)) elapsed=$((elapsed + 1))
    fi
  done
  return 1
}

# A pipe that is also opened for writing neither blocks in `open` nor reports the end of its input.
has_unread_data() { read -rt 0 <>"$1"; }
# shellcheck disable=SC2094 # Descriptor 3 only keeps the second `open` from blocking.
has_writer() (exec 3<>"$1" <"$1"; exec 3>&-; ! read -rt 0)

# A filter, such as `tee` or `sed`, has a pipe as its input and has not reached the end of that input.
is_filter() {
  local input=/proc/$1/fd/0
  [[ -p $input && ! $input -ef /proc/$$/fd/0 ]] && { has_unread_data "$input" || has_writer "$input"; }
}
is_not_filter() { ! is_filter "$1"; }

holds_output() {
  local file
  for file in "/proc/$1"/fd/*; do [[ $file -ef $0.output ]] && return; done
  return 1
}

# kill_leftovers TEST kills the script's processes that pass TEST, and fails if there are none. All are
# tested first, because the death of one process ends the input of another.
kill_leftovers() {
  local process chosen=()
  for process in /proc/[0-9]*; do
    process=${process#/proc/}
    if [[ " 1 $$ $copier $hasher " != *" $process "* ]] && "$1" "$process"; then chosen+=("$process"); fi
  done
  kill -KILL "${chosen[@]}"
}

# A daemon keeps the filters' input open. Once the daemon is dead, the filters flush their output and exit.
is_cut=0
if ! await_output; then
  kill_leftovers is_not_filter
  if ! await_output; then
    if kill_leftovers holds_output; then is_cut=1; fi
    while kill -0 "$copier"; do kill_leftovers true; tool sleep 0.01; done
  fi
fi
wait "$hasher"

# No process may change a result after it is hashed. A process that is stuck in a driver never dies.
deadline=$((SECONDS + 5))
while kill_leftovers true && ((SECONDS < deadline)); do tool sleep 0.01; done

tool mkdir -p "$results"
{
  echo "input $(printf '%s\0' "$probe" "$script" "$origin" | tool sha256sum)"
  echo "output $(<"$0.digest")"
  tool find "$results" -type f ! -name .receipt -exec sha256sum {} + | tool sed 's/^/result /'
  tool find "$results" -type p -o -type s | tool sed 's|.*/|special |'
  echo "cut $is_cut"
  tool grep -hs '^oom_kill ' /sys/fs/cgroup/{memory.events,memory/memory.oom_control}
  echo "status $status"
} >"$results/.receipt"
exit "$status"
