"""Checks the worker's GPU. The checks block, so the agent calls them in a thread."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable

from breaker import Fault
from settings import ENVIRONMENT, HERE, SECRETS, SETTINGS, STATE

PROBE = HERE / "probe.sh"
# These durations are in seconds. The first probe compiles a kernel, and later probes reuse it.
LONGEST_FIRST_PROBE = 600
LONGEST_LATER_PROBE = 30
LONGEST_DETAIL = 500
PROBE_HEADINGS = ("@@@", "The container has one GPU", "With ")


class CheckFailed(Exception):
    pass


class Device:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self.errors: dict[str, int] = {}
        # The session id of the latest check's processes.
        self.session: int | None = None
        # None until the probe has passed once.
        self.time_limit: float | None = None

    def check(self) -> Fault | None:
        if not PROBE.stat().st_size:
            return None
        try:
            if error := self.new_hardware_error():
                return Fault("device", error, is_from_error_counter=True)
            self.probe()
        except CheckFailed as failure:
            return Fault("device", str(failure)[:LONGEST_DETAIL])
        return None

    def new_hardware_error(self) -> str | None:
        """Describes an error that the hardware could not correct, since the last check. Such
        an error kills the running program, and the GPU may pass the probe afterwards."""
        command = [sys.executable, str(HERE / "counters.py"), json.dumps(SETTINGS["counters"])]
        output = self.run("reading the error counters", command)
        before = self.errors
        self.errors = before | json.loads(output.splitlines()[-1])
        for counter in SETTINGS["counters"]:
            old, new = before.get(counter["name"]), self.errors.get(counter["name"], 0)
            if counter["is_fatal"] and old is not None and new > old:
                return f"the GPU's count of {counter['title']} rose from {old} to {new}"
        return None

    def probe(self) -> None:
        began = time.monotonic()
        output = self.run("the probe", ["/bin/bash", str(PROBE)])
        if self.time_limit is None:
            self.time_limit = max(LONGEST_LATER_PROBE, 3 * (time.monotonic() - began))
            if output:
                self.say(output)

    def run(self, activity: str, command: list[str]) -> str:
        """Returns a command's output.

        A process that is stuck on a GPU cannot even be killed, so this function does not
        wait for a killed process to exit. The output goes to memory, which works on a
        full disk.
        """
        env = ENVIRONMENT | SECRETS.variables | {"BOTYARD_KEPT_KERNEL": str(STATE / "kernel")}
        limit = self.time_limit or LONGEST_FIRST_PROBE
        with open(os.memfd_create("output"), "rb+") as file:
            process = subprocess.Popen(
                command, stdout=file, stderr=file, env=env, start_new_session=True
            )
            self.session = process.pid
            try:
                status = process.wait(limit)
            except subprocess.TimeoutExpired:
                process.kill()
                status = None
            file.seek(0)
            output = SECRETS.masked(file.read()).decode(errors="replace").strip()
        if status == 0:
            return output
        if output:
            self.say(output)
        if status is None:
            raise CheckFailed(f"{activity} did not end within {limit:.0f} s")
        raise CheckFailed(describe_failure(output) or f"{activity} failed")


def describe_failure(output: str) -> str:
    """Returns the check's own error, followed by the last thing that its program said."""
    before, _, error = output.rpartition("error: ")
    said = [line.strip() for line in before.splitlines() if not line.startswith(PROBE_HEADINGS)]
    return ": ".join(filter(None, [" ".join(error.split()), *said[-1:]]))
