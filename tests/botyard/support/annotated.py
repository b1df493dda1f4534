"""A builder that reads markers as llvm-zorg's master does, for a test's master.cfg.

llvm-zorg's master makes a step for each marker. It opens those steps one at a time, so
they lag behind the script's output. A failure that is reported before its step opens is
lost from that step. The script's exit status goes to the latest step that has opened.
The step before the script checks out llvm-zorg, so the property `got_revision` is a
commit of llvm-zorg.
"""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from buildbot.plugins import steps, util
from buildbot.process.buildstep import BuildStep
from buildbot.process.logobserver import LineConsumerLogObserver
from buildbot.process.results import FAILURE, SUCCESS, worst_status
from twisted.internet import defer

SECONDS_TO_OPEN_A_STEP = 3


@dataclass
class Section:
    name: str
    opens_at: float
    result: int = SUCCESS


class Shown(BuildStep):  # type: ignore[misc]
    """A section as the build's page shows it: a step with a log and no command."""

    def __init__(self, section: Section) -> None:
        super().__init__(name=section.name)
        self.section = section

    @defer.inlineCallbacks
    def run(self) -> Generator[Any, Any, int]:
        yield self.addCompleteLog("stdio", f"@@@BUILD_STEP {self.section.name}@@@\n")
        return self.section.result


class Annotate(steps.ShellCommand):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.sections: list[Section] = []
        self.verdict = SUCCESS
        self.addLogObserver("stdio", LineConsumerLogObserver(self.read_markers))

    def read_markers(self) -> Generator[None, tuple[str, str], None]:
        while True:
            _, line = yield
            now = time.monotonic()
            if line.startswith("@@@BUILD_STEP "):
                free_at = max([now] + [section.opens_at for section in self.sections])
                name = line.strip("@\n").removeprefix("BUILD_STEP ")
                self.sections.append(Section(name, free_at + SECONDS_TO_OPEN_A_STEP))
            elif line.startswith("@@@STEP_FAILURE@@@"):
                self.verdict = FAILURE
                if self.sections[-1].opens_at <= now:
                    self.sections[-1].result = FAILURE

    @defer.inlineCallbacks
    def run(self) -> Generator[Any, Any, Any]:
        yield self.addLog("preamble")
        status = yield super().run()
        reached = [it for it in self.sections if it.opens_at <= time.monotonic()] or self.sections
        reached[-1].result = worst_status(reached[-1].result, status)
        self.build.addStepsAfterCurrentStep([Shown(section) for section in self.sections])
        return worst_status(status, self.verdict)


def annotated_factory() -> Any:
    checkout = steps.SetProperty(
        name="update-annotated-scripts", property="got_revision", value="f" * 40
    )
    script = Annotate(
        name="annotate",
        command=["/botyard/script", "--jobs="],
        env={"BUILDBOT_BLAMELIST": "[]", "BUILDBOT_REVISION": "None"},
    )
    return util.BuildFactory([checkout, script])
