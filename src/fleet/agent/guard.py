"""Prevents a fault of the machine from being reported as a failed build.

The guard checks the machine before each build, after each failed step, and each minute
while the worker is idle. After a fault, the guard quarantines the worker, which means that the
worker leaves the master until the machine works again.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import breaker
import disk
from breaker import Build, Fault
from commands import Command
from history import History
from machine import Machine
from tasks import ends_within, in_background, reactor
from twisted.internet.defer import ensureDeferred
from twisted.spread import pb

# These durations are in seconds.
IDLE_CHECK_EVERY = 60
# A build waits at most this long for the check that precedes it. If the check takes longer,
# the build starts while the check continues.
LONGEST_DELAY = 1.5


@dataclass
class OpenBuild:
    """A builder's latest build. A master never says that a build has ended, so the build
    stays open until the builder's next build."""

    history_entry: Build
    command: Command | None = None
    has_failed: bool = False
    bytes_written_at_start: int = field(default_factory=disk.bytes_written)
    # A fault seen during the build, kept in case a step fails after the fault has cleared.
    suspected: Fault | None = None

    def has_recorded_fault(self) -> bool:
        return self.history_entry.reason is not None


class BuildGuard:
    def __init__(
        self, machine: Machine, history: History, leave: Callable[[Fault, Build | None], None]
    ) -> None:
        self.machine, self.history, self.leave = machine, history, leave
        self.builds: dict[str, OpenBuild] = {}
        self.start_times: dict[str, float] = {}
        self.next_idle_check = time.monotonic() + IDLE_CHECK_EVERY
        self.has_left = False
        # The last build that had a fault, and that the breaker refused to retry. Such a fault does
        # not quarantine the worker. If the next check finds a fault too, the worker is
        # quarantined, and this build is recorded as the cause.
        self.unretried_build: Build | None = None

    def running(self) -> list[OpenBuild]:
        return [build for build in self.builds.values() if build.command]

    def tick(self) -> None:
        now = time.monotonic()
        for build in self.running():
            build.history_entry.ended = time.time()
            build.suspected = build.suspected or disk.any_shortage()
            self.next_idle_check = now + IDLE_CHECK_EVERY
        if now >= self.next_idle_check:
            self.next_idle_check = now + IDLE_CHECK_EVERY
            in_background(self.check_while_idle())

    async def check_while_idle(self) -> None:
        self.handle_check_result(
            await self.clean_up_and_check_disk()
            or await self.machine.check_device_that_may_be_in_use()
        )

    async def before_build(self, builder: str) -> None:
        """The master waits for this call, and retries the build if the call fails."""
        deadline = time.monotonic() + LONGEST_DELAY
        self.next_idle_check = deadline + IDLE_CHECK_EVERY
        self.builds.pop(builder, None)
        self.start_times[builder] = time.time()
        if not (fault := await self.clean_up_and_check_disk()):
            check = ensureDeferred(self.machine.check_device_that_may_be_in_use())
            if not await ends_within(deadline - time.monotonic(), check):
                check.addCallback(self.handle_check_result)
                return
            fault = await check
        # `handle_check_result` disconnects the worker after a fault. Delay it until the reactor's
        # next turn, so that the master first receives the error that is raised below.
        reactor.callLater(0, self.handle_check_result, fault)
        if fault:
            raise pb.Error(f"botyard has quarantined the worker: {fault.detail}")

    async def clean_up_and_check_disk(self) -> Fault | None:
        """Cleans up after earlier builds, then checks the disk and returns any fault."""
        if self.running():
            return None
        shortage_before_clean_up = await self.machine.tidy()
        # No command is running, but a build may be between two steps. If space was short, the
        # clean-up may have deleted that build's files. Record the shortage, so that a failure of
        # the next step counts as a disk fault.
        for build in self.builds.values():
            build.suspected = build.suspected or shortage_before_clean_up
        return await self.machine.check_disk()

    def begin_command(self, command: Command) -> None:
        if command.builder not in self.builds:
            started = self.start_times.pop(command.builder, time.time())
            self.builds[command.builder] = OpenBuild(
                self.history.begin_build(command.builder, started)
            )
        build = self.builds[command.builder]
        build.command = command
        build.history_entry.revision = command.revision or build.history_entry.revision
        if not build.has_recorded_fault():
            build.history_entry.result = "running"

    def on_failure_marker(self, command: Command) -> None:
        """Checks the GPU as soon as a script reports a failed step. A check after the script
        exits could miss the fault, because the driver may have reset the GPU by then."""

        async def check() -> None:
            fault = await self.machine.check_device_that_may_be_in_use()
            if fault and not command.has_ended:
                self.handle_fault(build, command, fault)
            elif fault:
                build.suspected = fault

        build = self.builds[command.builder]
        if not build.has_recorded_fault():
            in_background(check())

    async def finish_command(self, command: Command) -> bool:
        """Returns whether the master may be told the command's result."""
        build = next((it for it in self.running() if it.command is command), None)
        has_unexplained_failure = build and command.has_failed and not build.has_recorded_fault()
        if build and has_unexplained_failure and (fault := await self.find_cause(build, command)):
            self.handle_fault(build, command, fault)
        if self.has_left or command.has_lost_master():
            return False
        if build:
            build.command, build.history_entry.ended = None, time.time()
            build.has_failed |= command.has_failed and command.is_compile_or_test
            if not build.has_recorded_fault():
                build.history_entry.result = "failed" if build.has_failed else "passed"
            self.history.save()
        return True

    async def find_cause(self, build: OpenBuild, command: Command) -> Fault | None:
        """Returns the fault that may have made the command fail, or None on a healthy machine."""
        if fault := await self.machine.check_disk():
            return fault
        # "No space left" may be about /dev/shm, so blame the disk only if it could have been full.
        written = disk.bytes_written() - build.bytes_written_at_start
        if command.says_no_space and disk.could_have_filled(written):
            return Fault("disk", "a step ran out of disk space")
        if not command.is_compile_or_test:
            return build.suspected
        # A test's leftover process may be holding the GPU. The commit is then to blame, and not
        # the machine. The guard looks for leftovers before it checks the device, so that the
        # check's own processes are not mistaken for a test's.
        had_leftovers = await self.machine.has_leftovers()
        fault = await self.machine.check_device()
        if fault and had_leftovers and not fault.is_from_error_counter:
            await self.machine.kill_leftovers()
            fault = await self.machine.check_device()
        return fault or build.suspected

    def handle_fault(self, build: OpenBuild, command: Command, fault: Fault) -> None:
        """Makes the master retry the build, unless the breaker, which limits retries, refuses."""
        if self.has_left or build.has_recorded_fault() or command.has_lost_master():
            return
        entry = build.history_entry
        entry.reason, entry.ended = fault.reason, time.time()
        entry.result = breaker.judge(entry, self.history.builds_on_host())
        self.history.save()
        if entry.result == "retried":
            command.explain(f"the machine is at fault, so the build will run again: {fault.detail}")
            self.stop(fault, entry)
            return
        self.unretried_build = entry
        is_revision_at_fault = entry.result == "blamed"
        if is_revision_at_fault:
            text = "this revision has caused faults on two GPUs, so the build is not retried"
            command.explain(f"{text}: {fault.detail}")
        else:
            text = f"the machine was at fault in {breaker.MOST_ATTEMPTS} attempts: {fault.detail}"
            command.explain(text)
            command.end_with_exception(text)

    def handle_check_result(self, fault: Fault | None) -> None:
        """Handles the result of an idle check, or of the check before a build."""
        if not fault:
            self.unretried_build = None
        elif not self.has_left:
            for build in self.running():
                assert build.command
                build.command.explain(f"the worker is quarantined: {fault.detail}")
            self.stop(fault, self.unretried_build)

    def stop(self, fault: Fault, faulted_build: Build | None) -> None:
        self.mark_running_builds_lost()
        self.has_left = True
        self.leave(fault, faulted_build)

    def mark_running_builds_lost(self) -> None:
        for build in self.running():
            if not build.has_recorded_fault():
                build.history_entry.result = "lost"
        self.builds.clear()
        self.history.save()
