"""Keeps a fault of the machine from failing a build.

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
# A build waits this long for the check. A slower check goes on beside the build.
LONGEST_DELAY = 1.5


@dataclass
class OpenBuild:
    """A builder's latest build. A master never says that a build has ended, so the build
    stays open until the builder's next build."""

    record: Build
    command: Command | None = None
    has_failed: bool = False
    written_before: int = field(default_factory=disk.bytes_written)
    # A fault that the build met, but that a later check might not find any more.
    suspected: Fault | None = None

    def is_judged(self) -> bool:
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
        # The build that the breaker last ended, until a check passes again.
        self.unretried: Build | None = None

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
        self.act_on(await self.tidy() or await self.machine.check_beside_step())

    async def before_build(self, builder: str) -> None:
        """The master waits for this call, and retries the build if the call fails."""
        deadline = time.monotonic() + LONGEST_DELAY
        self.next_idle_check = deadline + IDLE_CHECK_EVERY
        self.builds.pop(builder, None)
        self.start_times[builder] = time.time()
        if not (fault := await self.tidy()):
            check = ensureDeferred(self.machine.check_beside_step())
            if not await ends_within(deadline - time.monotonic(), check):
                check.addCallback(self.act_on)
                return
            fault = await check
        # The master must get the answer before the connection closes.
        reactor.callLater(0, self.act_on, fault)
        if fault:
            raise pb.Error(f"botyard has quarantined the worker: {fault.detail}")

    async def tidy(self) -> Fault | None:
        """Cleans up after earlier builds, and returns a fault of the disk that remains."""
        if self.running():
            return None
        shortage = await self.machine.tidy()
        # A build that seemed to be over may only have paused, and has now lost its files.
        for build in self.builds.values():
            build.suspected = build.suspected or shortage
        return await self.machine.check_disk()

    def command_began(self, command: Command) -> None:
        if command.builder not in self.builds:
            started = self.start_times.pop(command.builder, time.time())
            self.builds[command.builder] = OpenBuild(
                self.history.begin_build(command.builder, started)
            )
        build = self.builds[command.builder]
        build.command = command
        build.record.revision = command.revision or build.record.revision
        if not build.is_judged():
            build.record.result = "running"

    def marker_failed(self, command: Command) -> None:
        """Checks the GPU while the script goes on, since the GPU may be reset before the end."""

        async def check() -> None:
            fault = await self.machine.check_beside_step()
            if fault and not command.has_ended:
                self.judge(build, command, fault)
            elif fault:
                build.suspected = fault

        build = self.builds[command.builder]
        if not build.is_judged():
            in_background(check())

    async def command_ended(self, command: Command) -> bool:
        build = next((it for it in self.running() if it.command is command), None)
        is_suspect = build and command.has_failed and not build.is_judged()
        if build and is_suspect and (fault := await self.find_cause(build, command)):
            self.judge(build, command, fault)
        if self.has_left or command.command_ref is None:
            return False
        if build:
            build.command, build.record.ended = None, time.time()
            build.has_failed |= command.has_failed and command.is_build_work
            if not build.is_judged():
                build.record.result = "failed" if build.has_failed else "passed"
            self.history.save()
        return True

    async def find_cause(self, build: OpenBuild, command: Command) -> Fault | None:
        """Returns the fault that may have made the command fail, or None on a healthy machine."""
        if fault := await self.machine.check_disk():
            return fault
        if command.says_no_space and disk.could_have_filled(
            disk.bytes_written() - build.written_before
        ):
            return Fault("disk", "a step ran out of disk space")
        if not command.is_build_work:
            return build.suspected
        # A test's leftover process may be holding the GPU, which is the commit's fault. A probe
        # that hangs leaves processes too, so the search comes first.
        had_leftovers = await self.machine.has_leftovers()
        fault = await self.machine.check_device()
        if fault and had_leftovers and not fault.is_event:
            await self.machine.kill_leftovers()
            fault = await self.machine.check_device()
        return fault or build.suspected

    def judge(self, build: OpenBuild, command: Command, fault: Fault) -> None:
        """Has the master retry the build, unless the breaker forbids another attempt."""
        if self.has_left or build.is_judged() or command.command_ref is None:
            return
        record = build.record
        record.reason, record.ended = fault.reason, time.time()
        record.result = breaker.judge(record, self.history.builds_on_host())
        self.history.save()
        if record.result == "retried":
            command.explain(f"the machine is at fault, so the build will run again: {fault.detail}")
            self.stop(fault, record)
            return
        self.unretried = record
        if record.result == "blamed":
            command.explain(f"this revision has now upset two GPUs, and fails: {fault.detail}")
        else:
            text = f"the machine was at fault in {breaker.MOST_ATTEMPTS} attempts: {fault.detail}"
            command.explain(text)
            command.end_with_exception(text)

    def act_on(self, fault: Fault | None) -> None:
        """Handles the result of a check that no failed step prompted."""
        if not fault:
            self.unretried = None
        elif not self.has_left:
            for build in self.running():
                assert build.command
                build.command.explain(f"the worker is quarantined: {fault.detail}")
            self.stop(fault, self.unretried)

    def stop(self, fault: Fault, cause: Build | None) -> None:
        self.connection_lost()
        self.has_left = True
        self.leave(fault, cause)

    def connection_lost(self) -> None:
        for build in self.running():
            if not build.is_judged():
                build.record.result = "lost"
        self.builds.clear()
        self.history.save()
