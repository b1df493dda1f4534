#!/bin/sh
# Runs ccache. If another worker is running the same command, this script first waits for that one
# command, whose result is then likely to be in the cache. No result depends on the lock.
# This text is put between single quotes, so it must not contain any.
locks=$CCACHE_DIR/locks
if [ -z "${CCACHE_DISABLE:-}" ] && { [ -d "$locks" ] || mkdir -p "$locks"; }; then
  # The number of lock files is limited. Two commands that get the same file only wait a little.
  sum=$(echo "$PWD $*" | cksum)
  if command exec 9>>"$locks/$((${sum% *} % 65536))" && ! flock -n 9; then
    flock -s -w 300 9
    exec 9>&-
  fi
fi 2>/dev/null
# Through a link with the name of a compiler, ccache runs that compiler.
[ "${0##*/}" = ccache ] || set -- "${0##*/}" "$@"
exec /var/tmp/botyard/bin/real/ccache "$@"
