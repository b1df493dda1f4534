"""Runs the checks and the clean-up in threads, so that the connection to the master
stays alive meanwhile."""

from __future__ import annotations

from collections.abc import Callable

import disk
import leftovers
from breaker import Fault, Reason
from device import Device
from tasks import ends_within, in_thread
from twisted.internet.defer import Deferred, DeferredLock

# These limits are in seconds. A disk that needs longer has hung.
LONGEST_DISK_CHECK = 60
LONGEST_CLEAN_UP = 900


def run_check(reason: Reason, check: Callable[[], Fault | None]) -> Deferred[Fault | None]:
    """A check that cannot run, for example for lack of processes, has found a fault too."""

    def run() -> Fault | None:
        try:
            return check()
        except (OSError, ValueError) as error:
            return Fault(reason, f"cannot check the {reason}: {error}")

    return in_thread(run)


class Machine:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self.device = Device(say)
        self.device_lock, self.tidy_lock = DeferredLock(), DeferredLock()
        self.checks_begun = 0
        self.device_fault: Fault | None = None

    async def check_device(self) -> Fault | None:
        """Runs one check at a time. Callers that are waiting share a result where they can,
        so that checks do not pile up behind a probe that hangs."""
        had_to_wait, checks_begun = self.device_lock.locked, self.checks_begun
        async with self.device_lock:
            if self.checks_begun == checks_begun and not (had_to_wait and self.device_fault):
                self.checks_begun += 1
                self.device_fault = await run_check("device", self.device.check)
            return self.device_fault

    async def check_device_that_may_be_in_use(self) -> Fault | None:
        """Checks the GPU while a step may be running. A probe that fails while another
        process has the GPU proves nothing, because that process may hold all the memory."""
        was_open = await self.is_gpu_open()
        fault = await self.check_device()
        if fault and not fault.is_from_error_counter and (was_open or await self.is_gpu_open()):
            return None
        return fault

    async def is_gpu_open(self) -> bool:
        return await in_thread(lambda: leftovers.is_gpu_open(self.device.session))

    async def check_disk(self) -> Fault | None:
        check = run_check("disk", disk.check)
        if await ends_within(LONGEST_DISK_CHECK, check):
            return await check
        return Fault("disk", f"a write did not end within {LONGEST_DISK_CHECK} s")

    async def has_leftovers(self) -> bool:
        return bool(await in_thread(leftovers.find))

    async def kill_leftovers(self) -> None:
        if names := await in_thread(leftovers.kill):
            self.say(f"killed the processes that were left running: {', '.join(names)}")

    async def tidy(self, after_overflow: bool = False) -> Fault | None:
        """Kills leftovers, and frees space if a disk is short. Returns the shortage."""
        async with self.tidy_lock:
            await self.kill_leftovers()
            shortage = await self.check_disk()
            if shortage or after_overflow:
                clean_up = in_thread(lambda: disk.clean_up(self.say, after_overflow))
                await ends_within(LONGEST_CLEAN_UP, clean_up)
            return shortage

    async def retest(self) -> Fault | None:
        """Tests a quarantined worker."""
        await self.tidy()
        if fault := await self.check_disk():
            return fault
        # Another probe would get stuck beside the last one.
        if stuck := await in_thread(leftovers.find):
            return Fault("device", f"the process {min(stuck.values())} cannot be killed")
        return await self.check_device()
