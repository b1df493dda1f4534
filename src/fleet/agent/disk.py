"""Checks the disks that builds write to, and frees space on them."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from breaker import Fault
from settings import BASE, SETTINGS, WORK

CCACHE = Path(os.environ["CCACHE_DIR"])
TEMPORARY = Path("/tmp")
DIRECTORIES = (WORK, CCACHE, TEMPORARY)
# The sources that botyard uploaded cannot be fetched again from inside the container.
ARCHIVES = Path(SETTINGS["archives"])
GIB = 1 << 30


def free_for_work() -> int | None:
    """Returns the bytes that builds can still write. A tmpfs reports half of the host's
    memory as its size, but its files count towards the worker's own memory limit."""
    try:
        usage = shutil.disk_usage(WORK)
    except OSError:
        return None
    mounts = map(str.split, Path("/proc/mounts").read_text(errors="replace").splitlines())
    if [str(WORK), "tmpfs"] in (fields[1:3] for fields in mounts):
        return max(0, min(usage.free, int(SETTINGS["memory"]) - usage.used))
    return usage.free


def shortage(directory: Path) -> Fault | None:
    """A disk is short if it has less free than both 1 GiB and a twentieth of its size."""
    disk = os.statvfs(directory)
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    if free < min(GIB, size / 20):
        return Fault("disk", f"the disk of {directory} has only {free >> 20} MiB free")
    if disk.f_favail < min(1000, disk.f_files / 20):
        return Fault("disk", f"the disk of {directory} has only {disk.f_favail} free inodes")
    return None


def any_shortage() -> Fault | None:
    with suppress(OSError):
        return next(filter(None, map(shortage, DIRECTORIES)), None)
    return None


def bytes_written() -> int:
    """Returns how much the agent and its finished steps have written, by the kernel's count."""
    with suppress(OSError):
        return int(Path("/proc/self/io").read_text().partition("wchar:")[2].split()[0])
    return 0


def could_have_filled(written: int) -> bool:
    """Returns whether "No space left on device" is credible from a build that has written
    this many bytes. A linker deletes its partial output, so the disk need not be full any
    more. But the message may also be about /dev/shm or /dev/full."""
    free = min(shutil.disk_usage(directory).free for directory in DIRECTORIES)
    return free < min(4 * GIB, 2 * written)


def check_directory(directory: Path) -> Fault | None:
    """Tries a write too, which finds an exhausted quota and a read-only file system."""
    try:
        if fault := shortage(directory):
            return fault
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        return Fault("disk", f"cannot write to {directory}: {error.strerror}")
    return None


def check() -> Fault | None:
    return next(filter(None, map(check_directory, DIRECTORIES)), None)


def clean_up(say: Callable[[str], None], after_overflow: bool = False) -> None:
    """Deletes what a build can make again, cheapest first, from each disk that is short.
    `after_overflow` means that a build has filled a disk which may have room again."""
    stages: list[tuple[str, Path, Callable[[], Iterable[Path]]]] = [
        ("temporary files", TEMPORARY, TEMPORARY.iterdir),
        ("checkouts and build trees", WORK, build_trees),
    ]
    for title, directory, list_paths in stages:
        if check_directory(directory) or after_overflow:
            # The disk may have failed altogether, which the next check reports.
            with suppress(OSError):
                if paths := [path for path in list_paths() if is_own(path)]:
                    say(f"deleting the {title} to free disk space")
                for path in paths:
                    delete(path)
    if check_directory(CCACHE):
        say("deleting the ccache to free disk space")
        # Other workers may be writing to the cache, so its directories stay.
        files = ["find", str(CCACHE), "-xdev", "!", "-type", "d"]
        subprocess.run([*files, "-exec", "rm", "-f", "{}", "+"], stderr=subprocess.DEVNULL)


def build_trees() -> list[Path]:
    """Leaves out the builders' own directories, which Buildbot creates only at login."""
    in_builders = (path for path in BASE.glob("*/*") if path.parent.name != "info")
    return [*(path for path in WORK.iterdir() if path not in (BASE, ARCHIVES)), *in_builders]


def is_own(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.lstat().st_uid == os.getuid()
    return False


def delete(path: Path) -> None:
    # Tests leave read-only directories behind.
    if not path.is_symlink():
        subprocess.run(["chmod", "-Rf", "u+rwX", path])
    subprocess.run(["rm", "-rf", "--one-file-system", path], stderr=subprocess.DEVNULL)
