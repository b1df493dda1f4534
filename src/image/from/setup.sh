# shellcheck shell=sh
# The tasks that prepare a base image for botyard, each run as root in a container.
#   setup.sh packages DIRECTORY  installs the packages in DIRECTORY
#   setup.sh user                adds the worker's user and its directories
set -eu
umask 022
export SOURCE_DATE_EPOCH=978307200 TZ=UTC DEBIAN_FRONTEND=noninteractive PERL_HASH_SEED=0 PYTHONHASHSEED=0
export PYTHONDONTWRITEBYTECODE=1

# add_entry FILE ENTRY. The base may have another name for the id, as Ubuntu's images do. The first entry
# with an id gives the id its name and its home, so the new entry goes before the other.
add_entry() {
  if grep -qs '^[^:]*:[^:]*:1000:' "$1"; then
    sed -i "0,/^[^:]*:[^:]*:1000:/s||$2\\n&|" "$1"
  else
    echo "$2" >>"$1"
  fi
}

case $1 in
  packages)
    export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
    # This file keeps packages from starting services. No layer includes the file.
    [ -e /usr/sbin/policy-rc.d ] || { printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d; }
    if [ -s /etc/machine-id ]; then had_id=1; fi
    dpkg --install --auto-deconfigure --force-confold,unsafe-io --log=/dev/null -- "$2"/*.deb
    rm -r -- "$2"
    # systemd's script writes a random id.
    if [ -s /etc/machine-id ] && [ -z "${had_id:-}" ]; then : >/etc/machine-id; fi
    ;;
  user)
    PATH=/.botyard/files/native/bin
    grep -qs '^botyard:x:1000:' /etc/passwd || add_entry /etc/passwd 'botyard:x:1000:1000:botyard:/home/botyard:/bin/bash'
    grep -qs '^botyard:x:1000:' /etc/group || add_entry /etc/group 'botyard:x:1000:'
    install -d -o 1000 -g 1000 /home/botyard /work /ccache /botyard /botyard/results
    ;;
esac
