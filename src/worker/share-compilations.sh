# shellcheck shell=sh
# Installs the script $1 as `ccache`, in front of the image's own ccache. Builds work without the script,
# so a failure is ignored.
set -- "$1" /var/tmp/botyard/bin
{
  command -v ccache && command -v cksum && command -v flock && mkdir -p "$2/real" &&
    ln -sf "$(command -v ccache)" "$2/real/ccache" &&
    printf %s "$1" >"$2/ccache" && chmod +x "$2/ccache" && PATH=$2:$PATH
} >/dev/null 2>&1
