"""A virtual machine under qemu's software emulation, reached by SSH on loopback."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from debian_disk import cached_disk, make_filesystem
from harness import (
    LONGEST_WAIT,
    CheckFailed,
    Command,
    Context,
    background,
    expect,
    require,
    run,
    wait_until,
    write_files,
)

# The guest's name in the SSH configuration.
SSH_NAME = "guest"
# qemu forwards the guest's connections to this address to the host's loopback interface.
HOST_LOOPBACK = "10.0.2.2"


@dataclass(frozen=True)
class Model:
    arch: str
    qemu: str
    package: str
    board: str
    cpu: str
    console: str


# ThreadSanitizer's runtime needs SSE4.2, which qemu's default CPU lacks.
AMD64 = Model("amd64", "qemu-system-x86_64", "qemu-system-x86", "q35", "Nehalem", "ttyS0")
# Unlike many newer Arm CPUs, the Cortex-A57 runs AArch32 programs.
ARM64 = Model("arm64", "qemu-system-aarch64", "qemu-system-arm", "virt", "cortex-a57", "ttyAMA0")


class Guest:
    def __init__(self, context: Context, model: Model, cleanup: ExitStack) -> None:
        self.context, self.model, self.cleanup = context, model, cleanup
        self.template = cached_disk(context.cache, model.arch)
        self.directory = context.scratch / "guest"
        # What a check puts here before `install` appears in the guest under /srv.
        self.files = self.directory / "srv"
        self.console = context.scratch / "console.log"
        self.qemu: subprocess.Popen[bytes] | None = None
        # With this directory first in PATH, `ssh guest` works without the user's configuration.
        self.bin = self.directory / "bin"
        self.set_up_ssh()

    def set_up_ssh(self) -> None:
        keys = self.files / "ssh"
        keys.mkdir(parents=True)
        for name in ("host", "user"):
            run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name])
        config = f"""\
HostName 127.0.0.1
Port {self.context.ssh_port}
HostKeyAlias {SSH_NAME}
User root
BatchMode yes
IdentitiesOnly yes
IdentityFile "{keys}/user"
UserKnownHostsFile "{self.directory}/known_hosts"
KexAlgorithms curve25519-sha256
"""
        ssh = shlex.join([str(shutil.which("ssh")), "-F", str(self.directory / "ssh_config")])
        files = {
            "ssh_config": config,
            "known_hosts": f"{SSH_NAME} {(keys / 'host.pub').read_text()}",
            "bin/ssh": f'#!/bin/sh\nexec {ssh} "$@"\n',
        }
        write_files(self.directory, files)
        (self.bin / "ssh").chmod(0o755)

    def install(self) -> None:
        """Gives the machine new disks."""
        run(["cp", "--sparse=always", self.template / "root.img", self.directory])
        make_filesystem(self.files, self.directory / "files.img", "files")

    def qemu_command(self) -> Command:
        command = [self.model.qemu, "-machine", self.model.board, "-cpu", self.model.cpu]
        command += ["-accel", "tcg", "-smp", "1", "-m", "3G", "-no-reboot", "-nodefaults"]
        command += ["-display", "none", "-serial", "stdio", "-kernel", f"{self.template}/kernel"]
        options = f"root=/dev/nvme0n1 rootwait rw quiet panic=-1 console={self.model.console}"
        command += ["-append", options]
        # Linux numbers several NVMe disks in no fixed order, so only the root disk is NVMe.
        for name, device in {"root": "nvme,serial=root", "files": "virtio-blk-pci"}.items():
            # With cache=unsafe, qemu skips the host's fsync. A killed qemu still loses exactly
            # what the guest has not written to its disk.
            drive = f"id={name},file={self.directory}/{name}.img,format=raw,if=none,cache=unsafe"
            command += ["-drive", drive, "-device", f"{device},drive={name}"]
        forward = f"tcp:127.0.0.1:{self.context.ssh_port}-10.0.2.15:22"
        command += ["-netdev", f"user,id=net,ipv6=off,hostfwd={forward}"]
        command += ["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"]
        return command

    def boot(self) -> None:
        self.qemu = self.cleanup.enter_context(background(self.qemu_command(), self.console))
        wait_until("the machine boots, and Docker starts", self.docker_state, "active")

    def docker_state(self) -> str:
        if not self.is_on():
            raise CheckFailed(f"qemu has exited; see {self.console}")
        try:
            return self.ssh("systemctl is-active docker")
        except CheckFailed as failure:
            return str(failure)

    def is_on(self) -> bool:
        return self.qemu is not None and self.qemu.poll() is None

    def ssh(self, command: str, stdin: str = "") -> str:
        return run([self.bin / "ssh", "-o", "ConnectTimeout=20", SSH_NAME, command], stdin=stdin)

    def await_power_off(self) -> None:
        assert self.qemu
        try:
            status = self.qemu.wait(LONGEST_WAIT)
        except subprocess.TimeoutExpired:
            status = None
        expect("qemu exits", status, 0)
        last_line = self.console.read_text(errors="replace").strip().splitlines()[-1]
        expect("the kernel has powered off", last_line.rpartition("] ")[2], "reboot: Power down")

    def cut_power(self) -> None:
        assert self.qemu
        self.qemu.kill()
        expect("SIGKILL ends qemu", self.qemu.wait(), -9)


@contextmanager
def new_guest(context: Context, model: Model) -> Iterator[Guest]:
    require({model.qemu: model.package, "ssh": "openssh-client", "mke2fs": "e2fsprogs"})
    with ExitStack() as cleanup:
        guest = Guest(context, model, cleanup)
        yield guest
