"""The agent's log, which also carries the agent's status reports to botyard."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Callable

from settings import HERE, SETTINGS
from twisted.logger import LogEvent, formatEventAsClassicLogText

ATTACHED = HERE / "attached"


class Log:
    """Writes the log to standard output, and repeats the status report often enough
    that the log's last lines always include one."""

    def __init__(self, measure_figures: Callable[[], dict[str, object]]) -> None:
        self.measure_figures = measure_figures
        self.phase: dict[str, object] = {}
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

    def enter(self, state: str, **details: object) -> None:
        phase = {"state": state, **details}
        if phase != self.phase:
            self.phase = phase
            mark_attached(state in ("attached", "building"))
            self.say(": ".join(word for word in phase.values() if isinstance(word, str)))
            self.measure()

    def measure(self) -> None:
        self.figures = self.measure_figures() | {"ccache": cache_use()}
        self.measured = time.monotonic()
        self.report()

    def report(self) -> None:
        self.lines_since_report = 0
        report = json.dumps(self.phase | self.figures)
        print(f"{SETTINGS['report_prefix']}{report}\n", end="", flush=True)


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
