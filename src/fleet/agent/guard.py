"""Prevents a fault of the machine from being reported as a failed build.

The guard checks the machine before each build, after each failed step, and each minute
while the worker is idle. After a fault, the guard takes the worker off the master.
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

    record: Build
    command: Command | None = None
    has_failed: bool = False
    bytes_written_at_start: int = field(default_factory=disk.bytes_written)
    # A fault seen during the build, kept in case a step fails after the fault has cleared.
    suspected: Fault | None = None

    def has_recorded_fault(self) -> bool:
        return self.record.reason is not None


class BuildGuard:
    def __init__(
        self, machine: Machine, history: History, leave: Callable[[Fault, Build | None], None]
    ) -> None:
        self.machine, self.history, self.leave = machine, history, leave
        self.builds: dict[str, OpenBuild] = {}
        self.start_times: dict[str, float] = {}
        self.next_idle_check = time.monotonic() + IDLE_CHECK_EVERY
        self.has_left = False
        # The last build that the breaker refused to retry. A check that passes clears the field.
        self.refused_retry: Build | None = None

    def running(self) -> list[OpenBuild]:
        return [build for build in self.builds.values() if build.command]

    def tick(self) -> None:
        now = time.monotonic()
        for build in self.running():
            build.record.ended = time.time()
            build.suspected = build.suspected or disk.any_shortage()
            self.next_idle_check = now + IDLE_CHECK_EVERY
        if now >= self.next_idle_check:
            self.next_idle_check = now + IDLE_CHECK_EVERY
            in_background(self.check_while_idle())

    async def check_while_idle(self) -> None:
        self.act_on(await self.tidy() or await self.machine.check_device_unless_busy())

    async def before_build(self, builder: str) -> None:
        """The master waits for this call, and retries the build if the call fails."""
        deadline = time.monotonic() + LONGEST_DELAY
        self.next_idle_check = deadline + IDLE_CHECK_EVERY
        self.builds.pop(builder, None)
        self.start_times[builder] = time.time()
        if not (fault := await self.tidy()):
            check = ensureDeferred(self.machine.check_device_unless_busy())
            if not await ends_within(deadline - time.monotonic(), check):
                check.addCallback(self.act_on)
                return
            fault = await check
        # After a fault, `act_on` disconnects the worker. `act_on` therefore runs in the reactor's
        # next turn, so that the master first receives the error that is raised below.
        reactor.callLater(0, self.act_on, fault)
        if fault:
            raise pb.Error(f"botyard has quarantined the worker: {fault.detail}")

    async def tidy(self) -> Fault | None:
        """Cleans up after earlier builds, then checks the disk and returns any fault."""
        if self.running():
            return None
        shortage = await self.machine.tidy()
        # If space was short, the clean-up has deleted build files. A build that looks finished
        # may just be waiting for its next step, which could fail without those files. Each open
        # build therefore remembers the shortage, which is blamed if the build's next step fails.
        for build in self.builds.values():
            build.suspected = build.suspected or shortage
        return await self.machine.check_disk()

    def begin_command(self, command: Command) -> None:
        if command.builder not in self.builds:
            started = self.start_times.pop(command.builder, time.time())
            self.builds[command.builder] = OpenBuild(
                self.history.begin_build(command.builder, started)
            )
        build = self.builds[command.builder]
        build.command = command
        build.record.revision = command.revision or build.record.revision
        if not build.has_recorded_fault():
            build.record.result = "running"

    def on_failure_marker(self, command: Command) -> None:
        """Checks the GPU as soon as a script reports a failed step. A check after the script
        exits could miss the fault, because the driver may have reset the GPU by then."""

        async def check() -> None:
            fault = await self.machine.check_device_unless_busy()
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
            build.command, build.record.ended = None, time.time()
            build.has_failed |= command.has_failed and command.is_compile_or_test
            if not build.has_recorded_fault():
                build.record.result = "failed" if build.has_failed else "passed"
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
        if fault and had_leftovers and not fault.is_hardware_report:
            await self.machine.kill_leftovers()
            fault = await self.machine.check_device()
        return fault or build.suspected

    def handle_fault(self, build: OpenBuild, command: Command, fault: Fault) -> None:
        """Makes the master retry the build, unless the breaker, which limits retries, refuses."""
        if self.has_left or build.has_recorded_fault() or command.has_lost_master():
            return
        record = build.record
        record.reason, record.ended = fault.reason, time.time()
        record.result = breaker.judge(record, self.history.builds_on_host())
        self.history.save()
        if record.result == "retried":
            command.explain(f"the machine is at fault, so the build will run again: {fault.detail}")
            self.stop(fault, record)
            return
        self.refused_retry = record
        is_revision_at_fault = record.result == "blamed"
        if is_revision_at_fault:
            text = "this revision has caused faults on two GPUs, so the build is not retried"
            command.explain(f"{text}: {fault.detail}")
        else:
            text = f"the machine was at fault in {breaker.MOST_ATTEMPTS} attempts: {fault.detail}"
            command.explain(text)
            command.end_with_exception(text)

    def act_on(self, fault: Fault | None) -> None:
        """Handles the result of an idle check, or of the check before a build."""
        if not fault:
            self.refused_retry = None
        elif not self.has_left:
            for build in self.running():
                assert build.command
                build.command.explain(f"the worker is quarantined: {fault.detail}")
            self.stop(fault, self.refused_retry)

    def stop(self, fault: Fault, faulted_build: Build | None) -> None:
        self.mark_open_builds_lost()
        self.has_left = True
        self.leave(fault, faulted_build)

    def mark_open_builds_lost(self) -> None:
        for build in self.running():
            if not build.has_recorded_fault():
                build.record.result = "lost"
        self.builds.clear()
        self.history.save()
