#!/bin/sh
# The tasks that make a layer, each run as root in a container.
#   install.sh EPOCH stage NUMBER      installs the packages of one stage
#   install.sh EPOCH export            prints the finished root as tar
#   install.sh EPOCH unpack DIRECTORY  unpacks the tar on its input
#   install.sh EPOCH run COMMAND       runs one of the image's own commands
#   install.sh EPOCH census            prints each path with a stamp that moves when it changes
#   install.sh EPOCH select            takes a list of paths on its input
#   install.sh EPOCH export-selected   prints those as tar
set -eu
# Podman sets it, and some packages' scripts ask.
unset container
links=
cd /
umask 022
export SOURCE_DATE_EPOCH="$1" TZ=UTC DEBIAN_FRONTEND=noninteractive PERL_HASH_SEED=0 PYTHONHASHSEED=0
# Scripts compile what they mean to. Anything else would depend on what they imported.
export PYTHONDONTWRITEBYTECODE=1
if [ -d /.botyard/files/native ]; then PATH=/.botyard/files/native/bin:$PATH; fi

install_stage() {
  cd "/.botyard/files/stage-$1"
  # The Essential set is in place already, and its dependencies go in circles.
  if [ "$1" = 0 ]; then force=depends,unsafe-io; else force=unsafe-io; fi
  # Podman leaves these in every container, and base-passwd would take them for the admin's.
  if [ "$1" = 0 ]; then rm -f /etc/passwd /etc/group /etc/mtab; fi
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
print_tar() {
  tar --create --sort=name --numeric-owner --blocking-factor=512 \
    --xattrs --xattrs-include=security.capability --anchored --exclude-from=- "$@" <<'END'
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
  export)
    add_user
    if [ -e /etc/machine-id ]; then : >/etc/machine-id; fi
    print_tar .
    ;;
  unpack)
    mkdir -p "$3"
    # /bin and /lib must stay links. Elsewhere, a link that was there could lead out of DIRECTORY.
    if [ "$3" = / ]; then links=--keep-directory-symlink; fi
    tar --extract --directory "$3" --no-overwrite-dir $links
    ;;
  run) exec /bin/bash -e -o pipefail -c "$3" ;;
  census) find . -xdev -mindepth 1 \( -type d -printf 'd%m:%U:%G' -o -type f,l -printf %i:%C@ \) -printf '\0%P\0' ;;
  select) cat >/dev/shm/selected ;;
  export-selected) print_tar --no-recursion --null --files-from=/dev/shm/selected ;;
esac
