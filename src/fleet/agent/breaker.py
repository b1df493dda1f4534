"""Decides when to stop retrying a build, and when a worker stays out of service.

The functions here are pure. They see the recent builds of all of a host's workers.
"""

from __future__ import annotations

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
    is_from_error_counter: bool = False


@dataclass
class Build:
    worker: str
    # The GPU's PCI address, which its partitions share. A worker that has none gives its name.
    card: str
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


def judge(build: Build, history: list[Build]) -> Result:
    """Returns what becomes of a build that has met a fault of the machine."""
    attempts = earlier_attempts(build, history)
    if build.reason == "device" and any(
        (earlier.reason, earlier.revision) == ("device", build.revision)
        and earlier.card != build.card
        for earlier in attempts
    ):
        return "blamed"
    return "abandoned" if len(attempts) + 1 >= MOST_ATTEMPTS else "retried"


def retry_of(build: Build, history: list[Build]) -> Build | None:
    """Returns the build in which the master tried a retried build again.

    A master does not tell a worker that a build is a retry, and LLVM's master merges a
    retried request with newer revisions. But a master runs a builder's oldest request
    first. So unless the revision comes again, the builder's next build is the retry.
    """
    later = [
        it
        for it in history
        if it.builder == build.builder
        and it.result != "lost"
        and it.started > build.started
        and 0 <= it.started - build.ended <= LONGEST_QUEUE
    ]
    same = [it for it in later if build.revision and it.revision == build.revision]
    return min(same or later, key=lambda it: it.started, default=None)


def earlier_attempts(build: Build, history: list[Build]) -> list[Build]:
    """Returns the retried builds that led to `build`."""
    for earlier in history:
        if earlier.result == "retried" and retry_of(earlier, history) is build:
            return [*earlier_attempts(earlier, history), earlier]
    return []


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
    last = build
    while last.result == "retried" and (retry := retry_of(last, history)):
        last = retry
    others_work = any(
        (it.builder, it.reason) == (build.builder, None)
        and it.result in ("passed", "failed")
        and it.card != build.card
        and it.ended > build.ended
        for it in history
    )
    return last.result == "blamed" or (last.result == "abandoned" and not others_work)
