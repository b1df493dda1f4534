"""master.cfg for a botyard lab, from `botyard export buildbot --master`.

Each profile and GPU architecture is a builder, which runs the profile's script on a worker.
The passwords are read from the lab's files. The web page has no login.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

from buildbot.plugins import changes, schedulers, steps, util, worker
from buildbot.process.logobserver import LineConsumerLogObserver
from buildbot.process.results import EXCEPTION, FAILURE, SUCCESS, WARNINGS, worst_status
from twisted.internet import defer

LAB: dict[str, Any] = {}

MARKER = re.compile(r"@@@(?:BUILD_STEP (?P<step>.*)|(?:STEP|BUILD)_(?P<verdict>[A-Z]+))@@@")
VERDICTS = {"WARNINGS": WARNINGS, "FAILURE": FAILURE, "FAILED": FAILURE, "EXCEPTION": EXCEPTION}


class Pipeline(steps.ShellCommand):  # type: ignore[misc]
    """Runs a script, and reads its step markers as well as its exit status."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.verdict = SUCCESS
        self.stage = "script"
        self.troubled: list[str] = []
        self.addLogObserver("stdio", LineConsumerLogObserver(self.read_markers))

    def read_markers(self) -> Generator[None, tuple[str, str], None]:
        while True:
            stream, line = yield
            marker = MARKER.match(line) if stream != "h" else None
            if marker and marker["step"] is not None:
                self.stage = marker["step"].strip()
                self.updateSummary()
            elif marker and marker["verdict"] in VERDICTS:
                self.verdict = worst_status(self.verdict, VERDICTS[marker["verdict"]])
                self.troubled.append(self.stage)

    @defer.inlineCallbacks
    def run(self) -> Generator[Any, Any, Any]:
        result = yield super().run()
        return worst_status(result, self.verdict)

    def getCurrentSummary(self) -> dict[str, str]:
        return {"step": self.stage}

    def getResultSummary(self) -> dict[str, str]:
        stages = ", ".join(self.troubled) or self.stage
        return {"step": "passed" if self.results == SUCCESS else f"see {stages}"}


def password(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")


def builder(name: str, settings: dict[str, Any]) -> Any:
    variables = {
        "BUILDBOT_BUILDERNAME": name,
        "BUILDBOT_BUILDNUMBER": util.Interpolate("%(prop:buildnumber)s"),
        "BUILDBOT_REVISION": util.Interpolate("%(prop:revision:~None)s"),
        "TERM": "dumb",
    }
    step = Pipeline(
        name="pipeline",
        command=[settings["script"]],
        env=variables,
        timeout=settings["timeout"],
        warnOnWarnings=True,
    )
    return util.BuilderConfig(
        name=name,
        workernames=settings["workers"],
        factory=util.BuildFactory([step]),
        canStartBuild=util.enforceChosenWorker,
        collapseRequests=False,
    )


BuildmasterConfig: dict[str, Any] = {
    "title": LAB["name"],
    "buildbotURL": LAB["url"],
    "buildbotNetUsageData": None,
    "db": {"db_url": "sqlite:///state.sqlite"},
    "protocols": {"pb": {"port": LAB["listen"]}},
    "www": {"port": LAB["web"]},
    "workers": [
        worker.Worker(name, password(path), max_builds=1)
        for name, path in LAB["password_files"].items()
    ],
    "builders": [builder(name, settings) for name, settings in LAB["builders"].items()],
    "schedulers": [
        schedulers.ForceScheduler(
            name="force",
            builderNames=list(LAB["builders"]),
            properties=[util.WorkerChoiceParameter(default=util.WorkerChoiceParameter.anySentinel)],
        )
    ],
    "change_source": [],
}

# A profile that builds a git branch is built at each new commit of it.
branches: dict[str, set[str]] = {}
for name, settings in LAB["builders"].items():
    if git := settings.get("git"):
        branches.setdefault(git["url"], set()).add(git["branch"])
        watched = util.ChangeFilter(repository=git["url"], branch=git["branch"])
        BuildmasterConfig["schedulers"].append(
            schedulers.SingleBranchScheduler(
                name=f"commits-{name}",
                change_filter=watched,
                builderNames=[name],
                treeStableTimer=1,
            )
        )
for number, (url, names) in enumerate(branches.items()):
    BuildmasterConfig["change_source"].append(
        changes.GitPoller(url, branches=sorted(names), workdir=f"poller-{number}", pollInterval=300)
    )
