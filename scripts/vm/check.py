#!/usr/bin/env -S python3 -B
"""Checks botyard in virtual machines. docs/virtual-machines.md describes the checks."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import check_arm
import check_reboot
import check_sanitizer
from harness import CheckFailed, Context, require, say

CHECKS = {"arm": check_arm.check, "reboot": check_reboot.check, "sanitizer": check_sanitizer.check}
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parents[2] / "target").resolve()
TOOLS = Path(os.environ.get("BOTYARD_VM_TOOLS") or TARGET / "python/bin").resolve()
PORTS = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("botyard", type=Path, help="the botyard binary to check")
    names = ", ".join(CHECKS)
    parser.add_argument("checks", nargs="*", metavar="check", help=f"{names} (default: all)")
    parser.add_argument(
        "--port", type=int, default=24200, help=f"the first of {PORTS} loopback ports to use"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in CHECKS]:
        parser.error(f"there is no check called {unknown[0]}; the checks are {names}")
    if not arguments.botyard.is_file() or not os.access(arguments.botyard, os.X_OK):
        parser.error(f"{arguments.botyard} is not a program")
    if not 0 < arguments.port <= 65536 - PORTS:
        parser.error(f"--port must be between 1 and {65536 - PORTS}")
    if not (TOOLS / "buildbot").exists():
        parser.error(f"{TOOLS} has no buildbot; run `scripts/setup --tests`")
    return arguments


def require_free(ports: range) -> None:
    """Keeps a check from mistaking another program's server for its own."""
    for port in ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            hint = "hint: choose other ports with --port"
            raise CheckFailed(f"cannot use port {port}: {error.strerror}\n{hint}") from None


def passes(name: str, botyard: Path, ports: range) -> bool:
    cache = TARGET / "vm"
    cache.mkdir(parents=True, exist_ok=True)
    logs = cache / f"failed-{name}"
    shutil.rmtree(logs, ignore_errors=True)
    say(f"== {name}")
    with tempfile.TemporaryDirectory(dir=cache, prefix="scratch-") as temporary:
        scratch = Path(temporary)
        try:
            require({"docker": "docker.io"})
            require_free(ports)
            CHECKS[name](Context(botyard, TOOLS / "buildbot", cache, scratch, *ports))
        except CheckFailed as failure:
            say(f"error: {failure}")
            for log in scratch.glob("*.log"):
                logs.mkdir(exist_ok=True)
                say(f"kept {shutil.copy(log, logs)}")
            return False
    return True


def main() -> int:
    arguments = parse_arguments()
    # An exception, unlike the default action of these signals, stops qemu and the master.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    os.nice(5)
    ports = range(arguments.port, arguments.port + PORTS)
    botyard = arguments.botyard.resolve()
    results = {name: passes(name, botyard, ports) for name in arguments.checks or CHECKS}
    for name, passed in results.items():
        say(f"{name} {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
