"""Builds the root disk of a Debian machine with systemd, Docker and sshd.

The packages are only extracted. Their scripts would need an emulator and many minutes, so this
module does the little of their work that the machine needs.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from harness import CheckFailed, require, run, say, write_files

RELEASE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
PACKAGES = """
    base-files base-passwd bash coreutils dash findutils grep hostname libc-bin mawk mount sed tar
    util-linux dbus docker-cli docker.io iptables kmod openssh-server procps systemd systemd-sysv
    udev
""".split()  # noqa: SIM905

FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/resolv.conf": "",
    # With a machine ID, systemd does not ask the questions of a first boot.
    "etc/machine-id": "b07ba7db07ba7db07ba7db07ba7db07b\n",
    "etc/fstab": "LABEL=files /srv ext4 defaults,x-systemd.device-timeout=0 0 0\n",
    "etc/ssh/sshd_config": """\
HostKey /srv/ssh/host
AuthorizedKeysFile /srv/ssh/user.pub
PasswordAuthentication no
""",
    "etc/systemd/network/wired.network": """\
# A wider match would take the containers' interfaces away from Docker.
[Match]
Driver=virtio_net
[Network]
Address=10.0.2.15/24
Gateway=10.0.2.2
LinkLocalAddressing=no
[Link]
RequiredForOnline=routable
""",
    # Units start slowly under emulation. botyard's unit sets its own timeouts.
    "etc/systemd/system.conf.d/slow.conf": "[Manager]\nDefaultTimeoutStartSec=15min\n",
}
LINKS = {
    "var/run": "../run",
    "etc/systemd/system-generators/systemd-ssh-generator": "/dev/null",
    "usr/bin/awk": "mawk",
    "usr/sbin/iptables": "iptables-nft",
    "usr/sbin/ip6tables": "ip6tables-nft",
}
ENABLED = ["docker.service", "ssh.service", "systemd-networkd.service"]
MASKED = [
    "ldconfig.service",
    "serial-getty@.service",
    "getty@.service",
    "sshd-keygen.service",
    "systemd-hwdb-update.service",
]


def cached_disk(cache: Path, arch: str) -> Path:
    """Returns a directory with `kernel` and `root.img`, which is rebuilt when this file changes."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    directory = cache / f"{arch}-{recipe}"
    if directory.exists():
        return directory
    if os.geteuid():
        raise CheckFailed("only root can build the disk, whose files belong to root")
    require({"mmdebstrap": "mmdebstrap", "depmod": "kmod"})
    say(f"building the {arch} disk")
    with tempfile.TemporaryDirectory(dir=cache) as temporary:
        root, output = Path(temporary, "root"), Path(temporary, "output")
        extract(root, arch)
        configure(root)
        output.mkdir()
        [kernel] = root.glob("boot/vmlinuz-*")
        shutil.copy(kernel, output / "kernel")
        make_filesystem(root, output / "root.img", "root")
        for outdated in cache.glob(f"{arch}-*"):
            shutil.rmtree(outdated)
        output.rename(directory)
    return directory


def make_filesystem(directory: Path, image: Path, label: str) -> None:
    """Writes a sparse ext4 image with the files of a directory."""
    options = ["-q", "-t", "ext4", "-L", label, "-E", "lazy_itable_init=0"]
    run(["mke2fs", *options, "-d", directory, image, "8G"])


def mirror() -> str:
    if chosen := os.environ.get("BOTYARD_MIRROR"):
        return chosen
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    if not (mirrors := run(query).split()):
        raise CheckFailed(
            "apt has no Debian mirror\nhint: run apt-get update, or set BOTYARD_MIRROR"
        )
    return mirrors[0]


def extract(root: Path, arch: str) -> None:
    # The cloud kernel has NVMe and ext4 built in, so the machine boots without an initrd.
    packages = ",".join([*PACKAGES, f"linux-image-cloud-{arch}"])
    source = f"deb [signed-by={KEYRING}] {mirror()} {RELEASE} main"
    options = ["--variant=extract", f"--architectures={arch}", f"--include={packages}"]
    run(["mmdebstrap", *options, "--skip=check/qemu", RELEASE, root, source])


def configure(root: Path) -> None:
    write_files(root, FILES)
    # systemd-sysusers adds the other accounts when the machine boots.
    accounts = root / "usr/share/base-passwd"
    shutil.copy(accounts / "passwd.master", root / "etc/passwd")
    (root / "etc/group").write_text((accounts / "group.master").read_text() + "docker:*:900:\n")
    (root / "var/run").rmdir()
    units = "etc/systemd/system"
    links = {
        **LINKS,
        **{
            f"{units}/multi-user.target.wants/{it}": f"/usr/lib/systemd/system/{it}"
            for it in ENABLED
        },
        **{f"{units}/{it}": "/dev/null" for it in MASKED},
    }
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    (root / "srv").mkdir(exist_ok=True)
    [modules] = root.glob("usr/lib/modules/*")
    run(["depmod", "--basedir", root, modules.name])
