"""master.cfg for a botyard lab, from `botyard export buildbot --master`.

Each profile and GPU architecture is a builder, which runs the profile's script on a worker.
If several builders can test the same compiler, one more builder compiles each commit, and
triggers them. The passwords are read from the lab's files. The web page has no login.
"""

from __future__ import annotations

import re
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from buildbot.plugins import changes, schedulers, steps, util, worker
from buildbot.process.logobserver import LineConsumerLogObserver
from buildbot.process.results import EXCEPTION, FAILURE, SUCCESS, WARNINGS, worst_status
from twisted.internet import defer

LAB: dict[str, Any] = {}

# The builders that another builder triggers.
TESTERS = {name for entry in LAB["builders"].values() for name in entry.get("triggers", [])}
# The master keeps each packed compiler in this directory until the compiler has been tested.
TOOLCHAINS = Path(globals().get("basedir", ".")).resolve() / "toolchains"
# The packed compiler's name in a builder's directory on a worker.
PACKED = "toolchain.tar.gz"
# The script's step that writes that file.
PACKING = "pack-toolchain"
# A block is one round trip to the worker. Twisted refuses blocks above 640 KiB.
BLOCK_SIZE = 512 << 10

MARKER = re.compile(r"@@@(?:BUILD_STEP (?P<step>.*)|(?:STEP|BUILD)_(?P<verdict>[A-Z]+))@@@")
VERDICTS = {"WARNINGS": WARNINGS, "FAILURE": FAILURE, "FAILED": FAILURE, "EXCEPTION": EXCEPTION}


class Pipeline(steps.ShellCommand):  # type: ignore[misc]
    """Runs a script, and reads its step markers as well as its exit status."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.verdict = SUCCESS
        self.stage = "script"
        self.stages: list[str] = []
        self.troubled: list[str] = []
        self.addLogObserver("stdio", LineConsumerLogObserver(self.read_markers))

    def read_markers(self) -> Generator[None, tuple[str, str], None]:
        while True:
            stream, line = yield
            marker = MARKER.match(line) if stream != "h" else None
            if marker and marker["step"] is not None:
                self.stage = marker["step"].strip()
                self.stages.append(self.stage)
                self.updateSummary()
            elif marker and marker["verdict"] in VERDICTS:
                self.verdict = worst_status(self.verdict, VERDICTS[marker["verdict"]])
                self.troubled.append(self.stage)

    @defer.inlineCallbacks
    def run(self) -> Generator[Any, Any, Any]:
        result = yield super().run()
        is_packed = PACKING in self.stages and PACKING not in self.troubled
        if is_packed and worst_status(result, self.verdict) <= FAILURE:
            name = f"{self.build.buildid}.tar.gz"
            self.setProperty("toolchain", name, "pipeline")
        return worst_status(result, self.verdict)

    def getCurrentSummary(self) -> dict[str, str]:
        return {"step": self.stage}

    def getResultSummary(self) -> dict[str, str]:
        stages = ", ".join(self.troubled) or self.stage
        return {"step": "passed" if self.results == SUCCESS else f"see {stages}"}


class DeleteTestedToolchains(steps.BuildStep):  # type: ignore[misc]
    """Deletes each packed compiler that no unfinished request needs."""

    name = "delete tested toolchains"

    @defer.inlineCallbacks
    def run(self) -> Generator[Any, Any, Any]:
        needed = set()
        for buildset in (yield self.master.db.buildsets.getBuildsets(complete=False)):
            number = buildset["bsid"] if isinstance(buildset, dict) else buildset.bsid
            properties = yield self.master.db.buildsets.getBuildsetProperties(number)
            needed.add(properties.get("toolchain", [None])[0])
        for path in TOOLCHAINS.glob("*.tar.gz"):
            # A file that has just arrived has no request yet.
            if path.name not in needed and path.stat().st_mtime < time.time() - 600:
                path.unlink()
        return SUCCESS


def toolchain_of(build: Any) -> Path:
    return TOOLCHAINS / Path(build.getProperty("toolchain") or "none").name


ON_MASTER = util.renderer(lambda build: str(toolchain_of(build)))


def has_toolchain(build: Any) -> bool:
    """A forced build has no packed compiler, and the rebuild of an old build may have lost it."""
    return toolchain_of(build).is_file()


def password(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")


def pipeline(name: str, settings: dict[str, Any], options: Any) -> Pipeline:
    variables = {
        "BUILDBOT_BUILDERNAME": name,
        "BUILDBOT_BUILDNUMBER": util.Interpolate("%(prop:buildnumber)s"),
        "BUILDBOT_REVISION": util.Interpolate("%(prop:revision:~None)s"),
        "TERM": "dumb",
    }
    return Pipeline(
        name="pipeline",
        command=[settings["script"], options],
        env=variables,
        timeout=settings["timeout"],
        warnOnWarnings=True,
    )


def build_and_trigger(name: str, settings: dict[str, Any]) -> list[Any]:
    """A failed check that does not halt the pipeline still leaves a compiler to test."""
    if_packed = {"doStepIf": lambda step: step.hasProperty("toolchain"), "haltOnFailure": True}
    return [
        DeleteTestedToolchains(hideStepIf=True),
        pipeline(name, settings, [f"--build-to={PACKED}"]),
        steps.FileUpload(PACKED, ON_MASTER, blocksize=BLOCK_SIZE, **if_packed),
        steps.Trigger([f"built-by-{name}"], copy_properties=["toolchain"], **if_packed),
    ]


def download_and_test(name: str, settings: dict[str, Any]) -> list[Any]:
    """Runs the whole pipeline if the build has no packed compiler."""
    options = util.renderer(lambda build: [f"--test-from={PACKED}"] if has_toolchain(build) else [])
    download = steps.FileDownload(ON_MASTER, PACKED, blocksize=BLOCK_SIZE, doStepIf=has_toolchain)
    return [download, pipeline(name, settings, options)]


def builder(name: str, settings: dict[str, Any]) -> Any:
    if "triggers" in settings:
        its_steps = build_and_trigger(name, settings)
    elif name in TESTERS:
        its_steps = download_and_test(name, settings)
    else:
        its_steps = [pipeline(name, settings, [])]
    return util.BuilderConfig(
        name=name,
        workernames=settings["workers"],
        factory=util.BuildFactory(its_steps),
        canStartBuild=util.enforceChosenWorker,
        collapseRequests=False,
    )


@defer.inlineCallbacks
def testers_first(_master: Any, builders: list[Any]) -> Generator[Any, Any, list[Any]]:
    """Has the workers test a compiler before they build the next. Older requests go first."""
    keys = {}
    for each in builders:
        oldest = yield each.getOldestRequestTime()
        keys[each.name] = (each.name not in TESTERS, oldest.timestamp() if oldest else time.time())
    return sorted(builders, key=lambda each: keys[each.name])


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
    "prioritizeBuilders": testers_first,
    "change_source": [],
}

# A profile that builds a git branch is built at each new commit of it.
branches: dict[str, set[str]] = {}
for name, settings in LAB["builders"].items():
    if "triggers" in settings:
        triggered = schedulers.Triggerable(f"built-by-{name}", builderNames=settings["triggers"])
        BuildmasterConfig["schedulers"].append(triggered)
    if name not in TESTERS and (git := settings.get("git")):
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
