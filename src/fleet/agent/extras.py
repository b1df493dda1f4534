"""Gives the script of each profile in a group's `also` that profile's own variables.

Buildbot's worker copies this process's environment for each command, and prints the copy at
the top of the step's log. `botyard reproduce` finds the build's profile there. A worker runs
one build at a time, so the agent changes its own environment before each command.
"""

from __future__ import annotations

import os
from contextlib import suppress

from settings import ENVIRONMENT, SETTINGS

# For each script's path, the variables that differ from the main profile's.
EXTRAS: dict[str, dict[str, str | None]] = SETTINGS["extras"]
CHANGEABLE = {name for changes in EXTRAS.values() for name in changes}


def prepare_for(command: list[str]) -> None:
    changes = next((EXTRAS[word] for word in command if word in EXTRAS), {})
    for name in CHANGEABLE:
        value = changes.get(name, ENVIRONMENT.get(name))
        if value is None:
            os.environ.pop(name, None)
        elif name == "PATH" and name in changes:
            os.environ[name] = f"{value}:/botyard/bin"
        else:
            os.environ[name] = value
    if changes:
        # If the disk is at fault, the script fails, and the agent then checks the disk.
        with suppress(OSError):
            os.makedirs(os.environ["BOTYARD_WORK"], exist_ok=True)
