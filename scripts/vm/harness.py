"""Runs programs, waits for conditions and asserts outcomes."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

# These limits, in seconds, only end a hang. An emulated machine on a busy host is very slow.
LONGEST_COMMAND = 7200
LONGEST_WAIT = 900

STARTED = time.monotonic()


class CheckFailed(Exception):
    pass


@dataclass(frozen=True)
class Context:
    """The inputs of one check."""

    botyard: Path
    buildbot: Path
    # The directory that keeps the disks and botyard's store between runs.
    cache: Path
    # An empty directory for this check alone.
    scratch: Path
    ssh_port: int
    worker_port: int
    web_port: int
    gate_port: int


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"{minutes:3}:{seconds:02} {text}", flush=True)


def expect(claim: str, found: T, wanted: T) -> None:
    if found != wanted:
        raise CheckFailed(f"not true: {claim}\n  wanted: {wanted!r}\n  found:  {found!r}")
    say(f"ok: {claim}")


def wait_until(claim: str, observe: Callable[[], T], wanted: T) -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while (found := observe()) != wanted and time.monotonic() < deadline:
        time.sleep(4)
    expect(claim, found, wanted)


def require(packages: Mapping[str, str]) -> None:
    """Fails unless each key is a program in PATH. The value is the program's Debian package."""
    missing = sorted({package for name, package in packages.items() if not shutil.which(name)})
    if missing:
        raise CheckFailed(f"programs are missing\nhint: apt-get install {' '.join(missing)}")


def run(command: Command, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Returns the standard output of a command that must succeed."""
    text = shlex.join(map(str, command))
    try:
        result = subprocess.run(
            command,
            env=os.environ | dict(env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LONGEST_COMMAND,
        )
    except subprocess.TimeoutExpired:
        raise CheckFailed(f"`{text}` did not end within {LONGEST_COMMAND} s") from None
    if result.returncode:
        output = (result.stdout + result.stderr).strip()
        raise CheckFailed(f"`{text}` exited with status {result.returncode}:\n{output}")
    return result.stdout.strip()


@contextmanager
def background(command: Command, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command until the block ends, and appends the command's output to a log."""
    with log.open("ab") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGKILL)
        process.wait()


def write_files(directory: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
