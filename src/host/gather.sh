# shellcheck shell=sh
# usage: gather.sh ROOT LARGEST [text|link|status GLOB]...
# Prints three fields for each file under ROOT that matches a GLOB, each ended by a NUL: a kind, the
# file's path, and what was found. LARGEST is the most bytes to read from a `text` file.
cd -P -- "$1" 2>/dev/null || exit 0
printf 'root\0%s\0\0' "$PWD"
largest=$2
shift 2
IFS=
while [ $# -gt 0 ]; do
  for path in $2; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    kind=$1
    case $kind in
      status) found=$(stat -L -c '%f %g %t %T' -- "$path" 2>/dev/null) || continue ;;
      link) found=$(readlink -- "$path") || kind=error ;;
      *) found=': it is not a file'; [ -f "$path" ] && found=$(head -c "$largest" -- "$path" 2>&1) || kind=error ;;
    esac
    printf '%s\0%s\0%s\0' "$kind" "$path" "$found"
  done
  shift 2
done
