"""Decides when to stop retrying a build, and when a worker stays out of service.

The functions here are pure. They see the recent builds of all of a host's workers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# `BuildResult` in protocol.rs describes each word.
Result = Literal["running", "passed", "failed", "retried", "blamed", "abandoned", "lost"]
Reason = Literal["device", "disk"]

MOST_ATTEMPTS = 3
# A build that starts later than this many seconds after a retried build is not its retry.
LONGEST_QUEUE = 6 * 3600
# A worker stays out after this many faults of its device within FAULT_PERIOD seconds.
MOST_FAULTS = 5
FAULT_PERIOD = 24 * 3600


@dataclass
class Fault:
    """Something that is wrong with the machine."""

    reason: Reason
    detail: str
    # The hardware itself has reported the fault, and a second check would not find it again.
    is_event: bool = False


@dataclass
class Build:
    worker: str
    builder: str
    started: float
    ended: float
    revision: str | None = None
    result: Result = "running"
    # The part of the machine that was at fault, if any.
    reason: Reason | None = None


@dataclass
class Quarantine:
    fault: Fault
    began: float
    # The build that may have caused the fault.
    build: Build | None = None
    is_over: bool = False


def judge(build: Build, history: Iterable[Build]) -> Result:
    """Returns what becomes of a build that has met a fault of the machine."""
    attempts = earlier_attempts(build, history)
    if build.reason == "device" and any(
        (earlier.reason, earlier.revision) == ("device", build.revision)
        and earlier.worker != build.worker
        for earlier in attempts
    ):
        return "blamed"
    return "abandoned" if len(attempts) + 1 >= MOST_ATTEMPTS else "retried"


def earlier_attempts(build: Build, history: Iterable[Build]) -> list[Build]:
    """Returns the unbroken series of retried builds that led to `build`.

    A master does not tell a worker that a build is a retry. The revision is no guide
    either, because LLVM's master merges a retried request with newer requests. But a
    master runs a builder's oldest request first, so the builder's next build is the retry.
    """
    attempts: list[Build] = []
    for earlier in reversed(finished_builds(build.builder, history)):
        following = attempts[-1] if attempts else build
        if earlier.ended > following.started:
            continue
        if earlier.result != "retried" or following.started - earlier.ended > LONGEST_QUEUE:
            break
        attempts.append(earlier)
    return attempts


def finished_builds(builder: str, history: Iterable[Build]) -> list[Build]:
    builds = (it for it in history if it.builder == builder)
    finished = (it for it in builds if it.result not in ("running", "lost"))
    return sorted(finished, key=lambda it: it.started)


def stays_out(quarantines: list[Quarantine], history: list[Build]) -> bool:
    """Returns whether a worker's device has failed too often to be trusted.

    A full disk does not count: the disk check is conclusive, and a host's workers
    usually share one disk.
    """
    recent = (it for it in quarantines if it.began > quarantines[-1].began - FAULT_PERIOD)
    counted = [
        it
        for it in recent
        if it.fault.reason == "device" and not (it.build and is_excused(it.build, history))
    ]
    return len(counted) >= MOST_FAULTS


def is_excused(build: Build, history: list[Build]) -> bool:
    """Returns whether the code that was built is the likelier cause of a device's fault.

    A bad commit stays in every later revision. Without this exception, such a commit
    would keep every worker out.
    """
    finished = finished_builds(build.builder, history)
    retries = [build, *(it for it in finished if it.started >= build.ended)]
    ending = next((it.result for it in retries if it.result != "retried"), None)
    others_work = any(
        it.worker != build.worker and it.reason is None and it.ended > build.ended
        for it in finished
    )
    return ending == "blamed" or (ending == "abandoned" and not others_work)
