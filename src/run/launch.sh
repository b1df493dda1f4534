# shellcheck shell=bash disable=SC2317,SC2329 # Some functions are called by name.
# The command of a run's container: launch.sh ARGUMENT..., where $0 is the path for the pipeline's script.
#
# Standard input holds the probe, the script and the work volume's origin. Each ends with a NUL, so a
# truncated script never runs. Sending them as input costs the engine far less than an upload would.
#
# At the end, launch.sh writes a receipt to the results directory. The receipt has the digests of the
# input, the output and the results. botyard trusts nothing that does not match the receipt.
exec 2>&1
results=/botyard/results
IFS= read -rd '' probe && IFS= read -rd '' script && IFS= read -rd '' origin || exit
# The usual tools may be missing from the image's own PATH.
tool() { PATH=/usr/bin:/bin "$@"; }
printf %s "$script" >"$0" && tool chmod +x "$0" && tool mkfifo "$0.output" "$0.copy" || exit
if [[ $origin ]]; then tool rm -f /work/.origin && printf %s "$origin" >/work/.origin || exit; fi

# The copier and the hasher ignore TERM and HUP, to survive a script that signals its whole process group.
(trap '' TERM HUP; PATH=/usr/bin:/bin exec tee "$0.copy" <"$0.output") &
copier=$!
(trap '' TERM HUP; PATH=/usr/bin:/bin exec sha256sum <"$0.copy" >"$0.digest") &
hasher=$!
trap 'kill -TERM "$(<"$0.pid")"' TERM HUP INT
exec 2>/dev/null
# bash can lose a child's status when a signal interrupts `wait`. So a subshell that ignores signals
# waits for the script, and writes the script's status to a file.
(
  trap '' TERM HUP INT
  # Restore the signals, or the script and every test would ignore them too.
  (trap - TERM HUP INT QUIT; echo "$BASHPID" >"$0.pid"; (eval "$probe") && exec "$0" "$@") >"$0.output" 2>&1
  echo "$?" >"$0.status"
) &
waiter=$!
while kill -0 "$waiter"; do wait "$waiter"; done
# The status is missing if SIGKILL has ended the waiting shell.
read -r status <"$0.status" || status=137

# Waits for the output to end, and fails after 10 seconds without output. The output may never stop, so
# the wait also fails after 60 seconds or 256 MiB. Time in which a slow reader blocks the output does
# not count.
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

# A filter is a process, such as `tee` or `sed`, that reads a pipe and has not reached the pipe's end.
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

# kill_leftovers TEST kills the script's processes that pass TEST, and fails if there are none. It tests
# every process before it kills any, because killing one process can end the input of another.
kill_leftovers() {
  local process chosen=()
  for process in /proc/[0-9]*; do
    process=${process#/proc/}
    if [[ " 1 $$ $copier $hasher " != *" $process "* ]] && "$1" "$process"; then chosen+=("$process"); fi
  done
  kill -KILL "${chosen[@]}"
}

# A daemon that the script left running keeps the filters' input open. Once the daemon is killed, the
# filters flush their output and exit.
is_cut=0
if ! await_output; then
  kill_leftovers is_not_filter
  if ! await_output; then
    if kill_leftovers holds_output; then is_cut=1; fi
    while kill -0 "$copier"; do kill_leftovers true; tool sleep 0.01; done
  fi
fi
wait "$hasher"

# Kill every remaining process, so that none can change a result after the result is hashed. The loop
# has a deadline, because a process that is stuck in a driver never dies.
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
