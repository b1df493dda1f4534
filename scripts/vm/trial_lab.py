"""A lab's directory on this machine, and the botyard that works in the directory."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from typing import Any

from guest import HOST_LOOPBACK, Guest
from harness import CheckFailed, Context, run, say, write_files

# The smallest image that can be a long-lived worker.
WORKER_IMAGE = 'distro = "debian:trixie"\npackages = ["buildbot-worker"]\n'


class Lab:
    """A lab with one image and one profile, both called `name`."""

    def __init__(self, context: Context, guest: Guest, name: str, files: Mapping[str, str]) -> None:
        self.context, self.guest, self.name = context, guest, name
        self.directory = context.scratch / "lab"
        # The store is kept, so that later checks and later runs reuse the image's base layer.
        self.home = context.cache / "home"
        write_files(self.directory, files)

    def add_workers(self, names: list[str], settings: str = "") -> None:
        lab = f"""\
name = "{self.name}"
admin = "Lab Admin <admin@example.org>"
master = "{HOST_LOOPBACK}:{self.context.worker_port}"

[[workers]]
profile = "{self.name}"
names = {json.dumps(names)}
password-file = "password"
{settings}"""
        write_files(self.directory, {"lab.toml": lab, "password": secrets.token_hex()})
        (self.directory / "password").chmod(0o600)

    def botyard(self, *arguments: str) -> str:
        env = {
            "BOTYARD_HOME": str(self.home),
            "PATH": f"{self.guest.bin}{os.pathsep}{os.environ['PATH']}",
        }
        return run([self.context.botyard, "-C", self.directory, *arguments], env)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.botyard("--json", *arguments))

    def build_here(self) -> Any:
        """Builds the image on this machine. The layers stay in the store, but not in the engine."""
        say("building the image on this machine")
        image = self.json("build", self.name)
        run(["docker", "rmi", image["tag"]])
        return image

    def copy_to_guest(self) -> None:
        """Puts the lab, its store and botyard on the guest's disk. The guest needs no mirror."""
        shutil.copytree(self.directory, self.guest.files / "lab")
        shutil.copytree(self.home / "store", self.guest.files / "home/store", copy_function=os.link)
        shutil.copy(self.context.botyard, self.guest.files / "botyard")


def worker_states(status: Any) -> dict[str, str]:
    return {worker["name"]: worker["state"] for worker in status["workers"]}


def values(output: str, key: str) -> list[str]:
    """Returns the value of each line that has the form `key=VALUE`."""
    found = [line.partition("=")[2] for line in output.splitlines() if line.startswith(f"{key}=")]
    if not found:
        raise CheckFailed(f"no line starts with `{key}=` in this output:\n{output}")
    return found
