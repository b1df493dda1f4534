"""Runs the checks and the clean-up in threads, so that the connection to the master
stays alive meanwhile."""

from __future__ import annotations

from collections.abc import Callable

import disk
import leftovers
from breaker import Fault
from device import Device
from tasks import in_thread
from twisted.internet.defer import DeferredLock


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
                self.device_fault = await in_thread(self.device.check)
            return self.device_fault

    async def check_disk(self) -> Fault | None:
        return await in_thread(disk.check)

    async def kill_leftovers(self) -> bool:
        """Returns whether there were any."""
        if names := await in_thread(leftovers.kill):
            self.say(f"killed the processes that were left running: {', '.join(names)}")
        return bool(names)

    async def tidy(self, after_overflow: bool = False) -> Fault | None:
        """Kills leftovers, and frees space if a disk is short. Returns the shortage."""
        async with self.tidy_lock:
            await self.kill_leftovers()
            shortage = await self.check_disk()
            if shortage or after_overflow:
                await in_thread(lambda: disk.clean_up(self.say, after_overflow))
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
