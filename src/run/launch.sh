# shellcheck shell=bash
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
if [[ $origin ]]; then printf %s "$origin" >/work/.origin || exit; fi

# These two outlast a script that signals its whole process group.
(trap '' TERM HUP; PATH=/usr/bin:/bin exec tee "$0.copy" <"$0.output") &
copier=$!
(trap '' TERM HUP; PATH=/usr/bin:/bin exec sha256sum <"$0.copy" >"$0.digest") &
hasher=$!
# A background job would otherwise ignore these two signals, and so would every test.
(trap - INT QUIT; (eval "$probe") && exec "$0" "$@") >"$0.output" 2>&1 &
job=$!
trap 'kill -TERM "$job"' TERM HUP INT
exec 2>/dev/null
while wait "$job"; status=$?; kill -0 "$job"; do :; done

# What the script has left running gets a second or two to finish its output.
deadline=$((SECONDS + 2))
while kill -0 "$copier"; do
  if ((SECONDS >= deadline)); then
    for process in /proc/[0-9]*; do
      [[ " 1 $$ $copier $hasher " == *" ${process#/proc/} "* ]] || kill -KILL "${process#/proc/}"
    done
  fi
  tool sleep 0.01
done
wait "$hasher"

tool mkdir -p "$results"
{
  echo "input $(printf '%s\0' "$probe" "$script" "$origin" | tool sha256sum)"
  echo "output $(<"$0.digest")"
  tool find "$results" -type f ! -name .receipt -exec sha256sum {} + | tool sed 's/^/result /'
  tool grep -hs '^oom_kill ' /sys/fs/cgroup/{memory.events,memory/memory.oom_control}
  echo "status $status"
} >"$results/.receipt"
exit "$status"
