"""Stores the worker's recent builds and quarantines.

The builds are in a volume that the lab's workers on one host share. Each worker writes
only its own file there. The quarantines are in the container, so a new container starts
with none.

Neither file is essential. An unreadable file counts as empty, and a write that fails on
a full disk is repeated at the next change.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, get_args

import breaker
from breaker import Build, Fault, Quarantine, Result
from settings import SETTINGS, STATE

SHARED = Path(SETTINGS["history"])
OWN_BUILDS = SHARED / f"{SETTINGS['name']}.json"
QUARANTINES = STATE / "quarantines.json"
CARD = os.environ.get("BOTYARD_GPU", "").partition("-")[0] or SETTINGS["name"]
# This file outlives the container, so that a new container can announce the return.
ANNOUNCED = SHARED / f"{SETTINGS['name']}.quarantined"
MOST_STORED = 200
MOST_REPORTED = 8
UNREADABLE = (OSError, ValueError, TypeError, KeyError)


class History:
    def __init__(self) -> None:
        self.builds = read_builds(OWN_BUILDS)
        for build in self.builds:
            if build.result == "running":
                build.result = "lost"
        self.quarantines: list[Quarantine] = []
        self.quarantine_count = 0
        self.has_unreported_change = False
        with suppress(*UNREADABLE):
            stored = json.loads(QUARANTINES.read_bytes())
            self.quarantines = [parse_quarantine(**it) for it in stored["latest"]]
            self.quarantine_count = stored["count"]

    def begin_build(self, builder: str, started: float) -> Build:
        build = Build(SETTINGS["name"], CARD, builder, started, started)
        self.builds = [*self.builds, build][-MOST_STORED:]
        self.save()
        return build

    def begin_quarantine(self, fault: Fault, build: Build | None) -> Quarantine:
        quarantine = Quarantine(fault, time.time(), build)
        self.quarantines = [*self.quarantines, quarantine][-MOST_STORED:]
        self.quarantine_count += 1
        write(ANNOUNCED, asdict(fault))
        self.save()
        return quarantine

    def unfinished_quarantine(self) -> Quarantine | None:
        return next((it for it in self.quarantines[-1:] if not it.is_over), None)

    def take_inherited_fault(self) -> Fault | None:
        """Returns the fault of a quarantine that no return has followed, and forgets the fault."""
        with suppress(*UNREADABLE):
            fault = Fault(**json.loads(ANNOUNCED.read_bytes()))
            ANNOUNCED.unlink()
            return fault
        return None

    def builds_on_host(self) -> list[Build]:
        others = (path for path in SHARED.glob("*.json") if path != OWN_BUILDS)
        return self.builds + [build for path in others for build in read_builds(path)]

    def stays_out(self) -> bool:
        return breaker.stays_out(self.quarantines, self.builds_on_host())

    def save(self) -> None:
        self.has_unreported_change = True
        write(OWN_BUILDS, [asdict(build) for build in self.builds])
        latest = [asdict(quarantine) for quarantine in self.quarantines]
        write(QUARANTINES, {"count": self.quarantine_count, "latest": latest})

    def figures(self) -> dict[str, object]:
        self.has_unreported_change = False
        builds = [
            {
                "builder": build.builder,
                "revision": build.revision,
                "started": datetime.fromtimestamp(int(build.started), timezone.utc).isoformat(),
                "seconds": max(0, round(build.ended - build.started)),
                "result": build.result,
            }
            for build in reversed(self.builds[-MOST_REPORTED:])
        ]
        return {"builds": builds, "quarantines": self.quarantine_count}


def read_builds(path: Path) -> list[Build]:
    with suppress(*UNREADABLE):
        builds = [Build(**build) for build in json.loads(path.read_bytes())]
        return [
            it for it in builds if it.result in get_args(Result) and min(it.started, it.ended) > 0
        ]
    return []


def parse_quarantine(fault: Any, build: Any, **rest: Any) -> Quarantine:
    return Quarantine(Fault(**fault), build=build and Build(**build), **rest)


def write(path: Path, content: object) -> None:
    draft = path.with_suffix(".draft")
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps(content), encoding="utf-8")
        draft.replace(path)
