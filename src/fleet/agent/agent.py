"""A long-lived worker's main process. Checks the machine, runs Buildbot's worker, and
quarantines the worker while the machine is at fault.

The agent reports its state to botyard in lines of its log. botyard creates the file
`drain` to ask the agent to leave the master. The agent exits with 0 only when it should
stay down, because the engine restarts the container after any other status.
"""

from __future__ import annotations

import os
import shutil
import time

import disk
from breaker import Quarantine
from history import History
from machine import Machine
from notify import Webhook
from report import Log
from session import Session
from settings import BASE, DRAIN, SECRETS, SETTINGS
from tasks import reactor, sleep
from twisted.internet.defer import ensureDeferred
from twisted.internet.task import LoopingCall
from twisted.logger import globalLogBeginner
from twisted.python.failure import Failure

# These durations are in seconds.
TICK = 0.5
RETRY_PROBE = 60
MEASURE_EVERY = 60
# The pause between the tests of a quarantined worker doubles, from the first to the longest.
FIRST_RETEST = 15
LONGEST_RETEST = 180


class Agent:
    def __init__(self) -> None:
        self.log = Log(self.figures)
        self.machine = Machine(self.log.say)
        self.history = History()
        self.webhook = Webhook(self.log.say)
        self.session: Session | None = None
        self.status = 1

    def figures(self) -> dict[str, object]:
        measured = {"free_disk": disk.free_for_work(), "errors": self.machine.device.errors}
        return self.history.figures() | measured

    def run(self) -> int:
        self.log.enter("starting")
        LoopingCall(self.tick).start(TICK, now=False).addErrback(self.crashed)
        reactor.callLater(0, lambda: ensureDeferred(self.serve()).addErrback(self.crashed))
        reactor.run()
        return self.status

    def tick(self) -> None:
        if self.session:
            self.session.tick()
        elif DRAIN.exists():
            self.stay_down()
        is_old = time.monotonic() - self.log.measured > MEASURE_EVERY
        if is_old or self.history.has_unreported_change:
            self.log.measure()

    async def serve(self) -> None:
        if quarantine := self.history.unfinished_quarantine():
            await self.sit_out(quarantine, is_resumed=True)
        elif quarantine := await self.check_at_start():
            await self.sit_out(quarantine)
        elif fault := self.history.take_inherited_fault():
            self.webhook.returned(fault)
        while not DRAIN.exists():
            self.log.enter("starting")
            write_info()
            self.session = Session(self.log, self.machine, self.history)
            quarantine = await self.session.run()
            self.session = None
            if not quarantine:
                break
            await self.sit_out(quarantine)
        self.stay_down()

    async def check_at_start(self) -> Quarantine | None:
        """A probe that has never passed is more likely a wrong setting than a new fault,
        so the worker counts as failed, and `botyard up` replaces the worker."""
        await self.machine.tidy()
        if fault := await self.machine.check_disk():
            return self.history.begin_quarantine(fault, None)
        while fault := await self.machine.check_device():
            self.log.enter("failed", reason="probe", detail=fault.detail)
            await sleep(RETRY_PROBE)
            await self.machine.kill_leftovers()
        return None

    async def sit_out(self, quarantine: Quarantine, is_resumed: bool = False) -> None:
        """Returns when the machine has passed its checks, and the breaker allows a return.
        `is_resumed` means that the container has restarted during the quarantine."""
        fault, stays_out = quarantine.fault, self.history.stays_out()
        if not is_resumed:
            self.webhook.quarantined(fault, stays_out)
        pause = 0 if is_resumed else FIRST_RETEST
        self.log.enter("quarantined", reason=fault.reason, detail=fault.detail, stays_out=stays_out)
        await self.machine.tidy(after_overflow=fault.reason == "disk" and not is_resumed)
        while True:
            self.history.save()
            await sleep(pause)
            pause = min(max(2 * pause, FIRST_RETEST), LONGEST_RETEST)
            # Another worker's build may since have shown that a commit caused the faults.
            if not (stays_out := self.history.stays_out()):
                if not (found := await self.machine.retest()):
                    break
                fault = found
            self.log.enter(
                "quarantined", reason=fault.reason, detail=fault.detail, stays_out=stays_out
            )
        quarantine.is_over = True
        self.history.save()
        self.history.take_inherited_fault()
        self.webhook.returned(quarantine.fault)

    def stay_down(self) -> None:
        self.status = 0
        reactor.crash()

    def crashed(self, why: Failure) -> None:
        self.log.say(why.getTraceback())
        reactor.crash()


def write_info() -> None:
    shutil.rmtree(BASE / "info", ignore_errors=True)
    (BASE / "info").mkdir(parents=True)
    for name, text in SETTINGS["info"].items():
        (BASE / "info" / name).write_text(text, encoding="utf-8")


def main() -> int:
    agent = Agent()
    globalLogBeginner.beginLoggingTo([agent.log], redirectStandardIO=False)  # type: ignore[list-item]
    SECRETS.give_to_steps()
    return agent.run()


if __name__ == "__main__":
    # A normal exit would wait for ever for the thread that resolved the master's name.
    os._exit(main())
