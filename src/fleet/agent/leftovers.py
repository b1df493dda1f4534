"""Finds the processes that hold the GPU, and kills those that builds have left running.

When a step ends, the container's init process adopts the step's surviving children. A
running step descends from the agent instead, and `botyard shell` has no parent in the
container, so neither is a leftover.
"""

from __future__ import annotations

import glob
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

INIT = 1
GPU_NODES = ("/dev/kfd", "/dev/dri/", "/dev/nvidia")
SECONDS_TO_DIE = 0.3


def find() -> dict[int, str]:
    """Returns the name of each leftover process of the worker's user, by process id."""
    parents, names = {}, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            head, _, tail = (folder / "stat").read_text(errors="replace").rpartition(") ")
            state, parent = tail.split()[:2]
            parents[int(folder.name)] = int(parent)
            if state != "Z" and folder.stat().st_uid == os.getuid():
                names[int(folder.name)] = head.partition("(")[2]

    def is_orphan(pid: int) -> bool:
        while pid != os.getpid() and pid in parents:
            if (pid := parents[pid]) == INIT:
                return True
        return False

    return {pid: name for pid, name in names.items() if is_orphan(pid)}


def is_gpu_open(ignored_session: int | None) -> bool:
    """Returns whether a process outside `ignored_session` has one of the GPU's nodes open."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        for descriptor in glob.glob(f"/proc/{pid}/fd/*"):
            with suppress(OSError):
                is_node = os.readlink(descriptor).startswith(GPU_NODES)
                if is_node and os.getsid(int(pid)) != ignored_session:
                    return True
    return False


def kill() -> list[str]:
    """Returns the names of the killed processes. Repeats, because a process may fork
    between the listing and the signal."""
    killed: dict[int, str] = {}
    end = time.monotonic() + SECONDS_TO_DIE
    while (found := find()) and (not killed or time.monotonic() < end):
        killed |= found
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    return sorted(set(killed.values()))
