"""A long-lived worker's main process. Probes the device, then runs Buildbot's worker.

The agent reports its state to botyard in lines of its log. botyard creates the file
`drain` to ask the agent to leave the master. The agent exits with 0 only when it should
stay down, because the engine restarts the container after any other status.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import twisted.internet.reactor
from buildbot_worker.bot import Worker
from step_secrets import Secrets
from twisted.application.internet import ClientService
from twisted.cred.error import UnauthorizedLogin
from twisted.internet.task import LoopingCall
from twisted.logger import LogEvent, formatEventAsClassicLogText, globalLogBeginner
from twisted.python.failure import Failure

reactor: Any = twisted.internet.reactor

HERE = Path(__file__).parent
DRAIN = HERE / "drain"
ATTACHED = HERE / "attached"
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
BASE = Path(SETTINGS["base"])
SECRETS = Secrets(SETTINGS)
MASTER = f"{SETTINGS['host']}:{SETTINGS['port']}"

# These durations are in seconds.
TICK = 0.5
PAUSE_BETWEEN_STEPS = 2
RETRY_LOGIN = 15
RETRY_PROBE = 60
RETRY_DRAIN = 10
LONGEST_HANDOVER = 3
LONGEST_LOGIN = 60
LONGEST_PROBE = 600
MEASURE_EVERY = 60
KEEPALIVE = 200


class Log:
    """Writes the log to standard output, and repeats the status report often enough
    that the log's last lines always include one."""

    def __init__(self) -> None:
        self.phase: dict[str, str] = {}
        self.figures: dict[str, object] = {}
        self.measured = 0.0
        self.lines_since_report = 0

    def __call__(self, event: LogEvent) -> None:
        self.write(formatEventAsClassicLogText(event) or "")

    def say(self, text: str) -> None:
        self({"log_format": "{text}", "text": text, "log_time": time.time()})

    def write(self, text: str) -> None:
        print(text, end="", flush=True)
        self.lines_since_report += text.count("\n")
        if self.lines_since_report >= SETTINGS["lines_between_reports"]:
            self.report()

    def enter(self, state: str, **details: str) -> None:
        phase = {"state": state, **details}
        if phase != self.phase:
            self.phase = phase
            mark_attached(state in ("attached", "building"))
            self.say(": ".join(phase.values()))
            self.measure()

    def measure(self) -> None:
        self.figures = {"free_disk": shutil.disk_usage(BASE).free, "ccache": cache_use()}
        self.measured = time.monotonic()
        self.report()

    def report(self) -> None:
        print(SETTINGS["report_prefix"] + json.dumps(self.phase | self.figures), flush=True)
        self.lines_since_report = 0


def mark_attached(is_attached: bool) -> None:
    """Creates or removes the file `attached` for Kubernetes, which reads no logs.
    Under Docker or Podman the folder belongs to root, so nothing is written."""
    if os.access(HERE, os.W_OK):
        if is_attached:
            ATTACHED.touch()
        else:
            ATTACHED.unlink(missing_ok=True)


def cache_use() -> dict[str, int] | None:
    try:
        text = subprocess.check_output(["ccache", "--print-stats"], text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    counts = {key: int(count) for key, count in map(str.split, text.splitlines())}
    hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    return {"hits": hits, "misses": counts["cache_miss"]}


def wait(seconds: float, is_over: Callable[[], bool] = lambda: False) -> None:
    """Sleeps for `seconds`, or until `is_over()` is true or a drain is requested."""
    end = time.monotonic() + seconds
    while not is_over() and time.monotonic() < end and not DRAIN.exists():
        time.sleep(0.05)


def probe(log: Log) -> str | None:
    """Runs the device probe, and returns the problem that it found, or None.

    A process that is stuck on a GPU cannot even be killed, so this function does not
    wait for a killed probe to exit.
    """
    with tempfile.TemporaryFile() as output:
        command, env = ["/bin/bash", str(HERE / "probe.sh")], os.environ | SECRETS.variables
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
        wait(LONGEST_PROBE, lambda: process.poll() is not None)
        output.seek(0)
        said = SECRETS.masked(output.read()).decode(errors="replace").strip()
    if said:
        log.say(said)
    if process.poll() is None:
        process.kill()
        return "the probe has not ended"
    return said.rpartition("error: ")[2][-500:] if process.returncode else None


class Agent:
    """Watches the connection from Buildbot's worker to the master.

    On its own, Buildbot's worker would only log a refused login, and would forget a
    drain when the master restarts.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.status = 1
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
        self.client = next(it for it in self.worker if isinstance(it, ClientService))
        self.factory = self.worker.bf
        self.log_in, self.accept = self.factory.doLogin, self.factory.gotPerspective
        self.factory.doLogin = self.greeted
        self.factory.gotPerspective = self.accepted
        self.factory.failedToGetPerspective = self.refused

    def run(self) -> int:
        self.worker.startService()
        LoopingCall(self.tick).start(TICK).addErrback(self.crashed)
        reactor.run()
        return self.status

    def tick(self) -> None:
        now = time.monotonic()
        if self.is_attached:
            self.watch_builders(now)
        else:
            self.watch_connection(now)
        if DRAIN.exists():
            self.drain(now)
        if now - self.log.measured > MEASURE_EVERY:
            self.log.measure()

    def watch_builders(self, now: float) -> None:
        """Infers whether a build is running. The master sends a worker commands, but
        never says that a build has ended, so a pause between commands counts as the
        end."""
        busy = [name for name, it in self.worker.bot.builders.items() if it.protocol_command]
        if busy:
            self.last_command = now
            self.log.enter("building", builder=busy[0])
        elif now - self.last_command > PAUSE_BETWEEN_STEPS:
            self.log.enter("attached")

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
        self.log.enter("attached")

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
        self.fail("unreachable", f"lost the connection to {MASTER}")

    def fail(self, reason: str, detail: str) -> None:
        self.log.enter("failed", reason=reason, detail=detail)

    def drain(self, now: float) -> None:
        """Leaves the master without losing a build.

        Only the master knows whether a build is running, so the master decides when an
        attached worker leaves. A worker that has failed to attach has no build, and
        leaves at once. A worker that is logging in waits, because it may be about to
        get a build.
        """
        if self.log.phase["state"] == "failed" and not self.is_logging_in:
            self.leave()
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
        self.status = 0
        # Delay the exit, so that the reply to this call reaches the master.
        reactor.callLater(0.2, self.leave)

    def leave(self) -> None:
        self.status = 0
        reactor.crash()

    def crashed(self, why: Failure) -> None:
        self.log.say(why.getTraceback())
        reactor.crash()


def main() -> int:
    log = Log()
    globalLogBeginner.beginLoggingTo([log], redirectStandardIO=False)  # type: ignore[list-item]
    shutil.rmtree(BASE / "info", ignore_errors=True)
    (BASE / "info").mkdir(parents=True)
    for name, text in SETTINGS["info"].items():
        (BASE / "info" / name).write_text(text, encoding="utf-8")

    log.enter("starting")
    while not DRAIN.exists() and (trouble := probe(log)) is not None:
        log.enter("failed", reason="probe", detail=trouble)
        wait(RETRY_PROBE)
    if DRAIN.exists():
        return 0
    log.enter("starting")
    SECRETS.give_to_steps()
    return Agent(log).run()


if __name__ == "__main__":
    # A normal exit would wait for ever for the thread that resolved the master's name.
    os._exit(main())
