"""The worker's time on the master, from the first login until a drain or a quarantine."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from breaker import Build, Fault, Quarantine
from buildbot_worker.bot import Worker
from commands import GuardedBuilder
from guard import BuildGuard
from history import History
from machine import Machine
from report import Log
from settings import BASE, DRAIN, HERE, SETTINGS
from tasks import reactor
from twisted.application.internet import ClientService
from twisted.cred.error import UnauthorizedLogin
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

MASTER = f"{SETTINGS['host']}:{SETTINGS['port']}"

# These durations are in seconds.
PAUSE_BETWEEN_STEPS = 2
RETRY_LOGIN = 15
RETRY_DRAIN = 10
LONGEST_HANDOVER = 3
LONGEST_LOGIN = 60
KEEPALIVE = 200


class Session:
    """Runs Buildbot's worker, and watches its connection to the master.

    On its own, Buildbot's worker would only log a refused login, and would forget a
    drain when the master restarts.
    """

    def __init__(self, log: Log, machine: Machine, history: History) -> None:
        self.log, self.history = log, history
        self.guard = BuildGuard(machine, history, self.quarantine)
        # The result is None if the worker has been drained or dismissed.
        self.ended: Deferred[Quarantine | None] = Deferred()
        self.is_attached = self.is_logging_in = False
        self.is_watching_connection = False
        self.connection: Any = None
        self.began_connecting = time.monotonic()
        self.last_command = self.next_drain_request = float("-inf")
        self.earliest_leave: float | None = None

        password = (HERE / "password").read_text(encoding="utf-8")
        address = SETTINGS["host"], SETTINGS["port"]
        self.worker = Worker(*address, SETTINGS["name"], password, str(BASE), KEEPALIVE)
        # Buildbot's own count of the cores ignores the container's cpuset.
        self.worker.bot.numcpus = SETTINGS["cores"]
        self.worker.bot.remote_shutdown = self.dismissed
        self.worker.bot.WorkerForBuilder = partial(GuardedBuilder, self.guard)
        self.client = next(it for it in self.worker if isinstance(it, ClientService))
        self.factory = self.worker.bf
        self.log_in, self.accept = self.factory.doLogin, self.factory.gotPerspective
        self.factory.doLogin = self.greeted
        self.factory.gotPerspective = self.accepted
        self.factory.failedToGetPerspective = self.refused

    async def run(self) -> Quarantine | None:
        self.worker.startService()
        return await self.ended

    def tick(self) -> None:
        now = time.monotonic()
        self.guard.tick()
        if self.is_attached:
            self.watch_builders(now)
        else:
            self.watch_connection(now)
        if DRAIN.exists():
            self.drain(now)

    def enter(self, state: str, **details: str) -> None:
        if not self.ended.called:
            self.log.enter(state, **details)

    def watch_builders(self, now: float) -> None:
        """Infers whether a build is running. The master sends a worker commands, but
        never says that a build has ended, so a pause between commands counts as the
        end."""
        busy = [name for name, it in self.worker.bot.builders.items() if it.protocol_command]
        if busy:
            self.last_command = now
            self.enter("building", builder=busy[0])
        elif now - self.last_command > PAUSE_BETWEEN_STEPS:
            self.enter("attached")

    def watch_connection(self, now: float) -> None:
        if self.log.phase["state"] == "starting" and now - self.began_connecting > LONGEST_LOGIN:
            self.fail("unreachable", f"no Buildbot master answers at {MASTER}")
        if not self.is_watching_connection:
            self.is_watching_connection = True
            self.client.whenConnected(failAfterFailures=1).addBoth(self.connected)

    def connected(self, outcome: Any) -> None:
        self.is_watching_connection = False
        if isinstance(outcome, Failure):
            self.fail("unreachable", f"cannot reach {MASTER}: {outcome.getErrorMessage()}")
        elif outcome is not self.connection:
            self.connection = outcome
            reactor.callLater(LONGEST_LOGIN, self.give_up, outcome)

    def give_up(self, connection: Any) -> None:
        """Closes a connection whose login has not succeeded. Keepalives begin only
        after the login, so nothing else would end a silent connection."""
        if not self.is_attached:
            connection.transport.loseConnection()

    def greeted(self, root: object, broker: object) -> object:
        self.is_logging_in = True
        return self.log_in(root, broker)

    def accepted(self, master: Any) -> None:
        self.accept(master)
        master.notifyOnDisconnect(self.disconnected)
        self.is_attached, self.is_logging_in = True, False
        self.enter("attached")

    def refused(self, why: Failure, broker: Any) -> None:
        self.is_logging_in = False
        said = why.getErrorMessage()
        if why.check(UnauthorizedLogin):
            self.fail("password", f"wrong password, or {MASTER} does not know this name")
        elif "duplicate worker" in said:
            self.fail("name-in-use", f"the name is in use by another worker on {MASTER}")
        else:
            self.fail("unreachable", f"{MASTER} broke off the login: {said}")
        reactor.callLater(RETRY_LOGIN, broker.transport.loseConnection)

    def disconnected(self, _master: object) -> None:
        self.is_attached = False
        self.guard.mark_running_builds_lost()
        self.fail("unreachable", f"lost the connection to {MASTER}")

    def fail(self, reason: str, detail: str) -> None:
        self.enter("failed", reason=reason, detail=detail)

    def drain(self, now: float) -> None:
        """Leaves the master without losing a build.

        Only the master knows whether a build is running, so the master decides when an
        attached worker leaves. A worker that has failed to attach has no build, and
        leaves at once. A worker that is logging in waits, because it may be about to
        get a build.
        """
        if self.log.phase["state"] == "failed" and not self.is_logging_in:
            self.close()
        elif self.is_attached and now >= self.next_drain_request:
            self.next_drain_request = now + RETRY_DRAIN
            self.earliest_leave = self.earliest_leave or now + LONGEST_HANDOVER
            self.worker.gracefulShutdown()

    def dismissed(self) -> None:
        """Handles the master's permission to shut down.

        Just after choosing this worker for a build, the master still considers the
        worker idle, so an early permission is unsafe. After the first shutdown request,
        the master chooses the worker for no further build. The agent therefore ignores
        an early permission, and asks again.
        """
        if self.earliest_leave and time.monotonic() < self.earliest_leave:
            self.next_drain_request = self.earliest_leave
            return
        self.log.say("the master has let the worker go")
        # Delay the exit, so that the reply to this call reaches the master.
        reactor.callLater(0.2, self.close)

    def quarantine(self, fault: Fault, cause: Build | None) -> None:
        if not self.ended.called:
            # Stopping the service kills the running steps, and reports none of them as complete.
            self.worker.stopService()
            self.ended.callback(self.history.begin_quarantine(fault, cause))

    def close(self) -> None:
        if not self.ended.called:
            self.ended.callback(None)
