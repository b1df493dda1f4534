#!/bin/sh
# Runs in the installer, whose root becomes the image's.
#   install.sh EPOCH stage NUMBER    installs the packages of one stage
#   install.sh EPOCH export          prints the finished root as tar
set -eu
export SOURCE_DATE_EPOCH="$1"
umask 022

install_stage() {
  cd "/.botyard/files/stage-$1"
  # The Essential set is in place already, and its dependencies go in circles.
  if [ "$1" = 0 ]; then force=depends,unsafe-io; else force=unsafe-io; fi
  dpkg --install "--force-$force" --log=/dev/null -- *.deb
  rm -- *.deb
}

add_user() {
  echo 'botyard:x:1000:1000:botyard:/home/botyard:/bin/bash' >>/etc/passwd
  echo 'botyard:x:1000:' >>/etc/group
  if [ -e /etc/shadow ]; then echo 'botyard:!:::::::' >>/etc/shadow; fi
  if [ -e /etc/gshadow ]; then echo 'botyard:!::' >>/etc/gshadow; fi
  install -d -o 1000 -g 1000 /home/botyard /work /ccache /botyard /botyard/results
}

# Leaves out the installer's own files and the engine's; then logs, backups and caches, which differ
# from one installation to the next; then secrets, which no two machines should share.
export_root() {
  if [ -e /etc/machine-id ]; then : >/etc/machine-id; fi
  tar --create --directory / --sort=name --numeric-owner --blocking-factor=512 \
    --xattrs --xattrs-include=security.capability --anchored --exclude-from=- . <<'END'
./.botyard
./usr/sbin/policy-rc.d
./.dockerenv
./dev/*
./proc/*
./sys/*
./tmp/*
./run/.containerenv
./etc/hostname
./etc/hosts
./etc/resolv.conf
./var/log/alternatives.log
./var/log/dpkg.log
./var/log/fontconfig.log
./etc/passwd-
./etc/group-
./etc/shadow-
./etc/gshadow-
./etc/subuid-
./etc/subgid-
./var/lib/dpkg/*-old
./var/cache/debconf/*-old
./var/cache/fontconfig/*
./var/cache/ldconfig/aux-cache
./var/cache/man/*
./var/lib/systemd/catalog/database
./var/lib/systemd/random-seed
./var/lib/dbus/machine-id
./etc/ssh/ssh_host_*
./etc/ssl/*/ssl-cert-snakeoil.*
END
}

case $2 in
  stage) install_stage "$3" ;;
  export) add_user && export_root ;;
esac
