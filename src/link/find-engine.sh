# shellcheck shell=sh
# usage: find-engine.sh [SOCKET]
# Prints `open`, `closed` or `missing`, and then the engine's address. `closed` means that the socket
# exists, but this user may not write to it.
usual=/var/run/docker.sock
place=${1:-${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null)}}
place=${place#unix://}

# Try the other well-known sockets only if the user has not chosen an engine.
if [ -z "${1:-}${DOCKER_HOST:-}" ] && [ "${place:-$usual}" = $usual ]; then
  place=$usual
  for other in "${XDG_RUNTIME_DIR:-}/docker.sock" "${XDG_RUNTIME_DIR:-}/podman/podman.sock" /run/podman/podman.sock; do
    if [ ! -S "$place" ] && [ -S "$other" ]; then place=$other; fi
  done
fi

if [ "$place" != "${place#tcp://}" ]; then
  echo "open ${place#tcp://}"
elif [ ! -S "$place" ]; then
  echo "missing $place"
elif [ -w "$place" ]; then
  echo "open $place"
else
  echo "closed $place"
fi
