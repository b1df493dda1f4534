#!/bin/sh
# usage: machine.sh docker|containerd|podman|rootless|none
# A test's host runs this script in place of an init system.
set -eu
mkdir -p /run/sshd /root/.ssh /etc/docker
cp /keys/key.pub /root/.ssh/authorized_keys
cp /keys/host /etc/ssh/ssh_host_ed25519_key
/usr/sbin/sshd
for hierarchy in $(findmnt --raw --noheadings --output TARGET --types cgroup,cgroup2); do
  mount -o remount,bind,rw "$hierarchy"
done

case $1 in
  none) exec sleep infinity ;;
  podman)
    # Podman's default ulimits would exceed the limits that Podman itself runs under.
    cat >/etc/containers/containers.conf <<END
containers.default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
engine.cgroup_manager = "cgroupfs"
engine.events_logger = "file"
END
    mkdir /run/podman
    exec podman system service --time 0 unix:///run/podman/podman.sock
    ;;
  rootless)
    echo botyard:100000:65536 | tee /etc/subuid >/etc/subgid
    echo 'engine.cgroup_manager = "cgroupfs"' >/etc/containers/containers.conf
    install -d -o botyard /run/user/1000 /var/lib/containers/botyard
    exec setpriv --reuid botyard --regid botyard --init-groups \
      env HOME=/var/lib/containers/botyard XDG_RUNTIME_DIR=/run/user/1000 \
      podman system service --time 0 unix:///run/user/1000/podman.sock
    ;;
  containerd) echo '{"features": {"containerd-snapshotter": true}}' >/etc/docker/daemon.json ;;
esac
exec dockerd --bridge none --iptables=false --insecure-registry "$GATEWAY/32"
