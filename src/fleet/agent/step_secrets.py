"""Gives each step the worker's secret variables, and hides every secret from the
master.

Buildbot's worker sends its own environment to the master at login, and lists a step's
environment at the top of the step's log. The secret variables must be in neither
environment, so they are added only at the moment when the step's process starts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from buildbot_worker.runprocess import RunProcess

NETRC_PASSWORD = re.compile(rb'(?:^|\s)(?:password|account)\s+(?:"([^"\n]*)"|(\S+))')


class Mask:
    """Replaces the secrets in a stream with asterisks. If a chunk ends with what may
    be the start of a secret, those bytes are held back until the next chunk."""

    def __init__(self, secrets: list[bytes]) -> None:
        self.secrets = secrets
        self.held = b""

    def feed(self, chunk: bytes) -> bytes:
        text = self.held + chunk
        for secret in self.secrets:
            text = text.replace(secret, b"*" * len(secret))
        earliest = max(len(text) - len(self.secrets[0]), text.rfind(b"\n") + 1)
        starts = (
            start
            for start in range(earliest, len(text))
            if any(secret.startswith(text[start:]) for secret in self.secrets)
        )
        end = next(starts, len(text))
        self.held = text[end:]
        return text[:end]


class Secrets:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.variables: dict[str, str] = {}
        lines = set()
        for secret in settings["secrets"]:
            value = Path(secret["path"]).read_bytes()
            lines |= {line.strip() for line in value.splitlines()}
            lines |= {quoted or bare for quoted, bare in NETRC_PASSWORD.findall(value)}
            if secret["variable"]:
                self.variables[secret["variable"]] = value.decode().rstrip("\r\n")
        long_enough = (line for line in lines if len(line) >= settings["shortest_secret"])
        self.lines = sorted(long_enough, key=len, reverse=True)

    def masked(self, output: bytes) -> bytes:
        return Mask(self.lines).feed(output + b"\n")[:-1] if self.lines else output

    def give_to_steps(self) -> None:
        spawn = RunProcess._spawnProcess

        def spawn_with_secrets(
            step: Any, protocol: Any, program: Any, argv: Any, env: Any, *rest: Any, **named: Any
        ) -> Any:
            self.mask_output(protocol)
            return spawn(step, protocol, program, argv, self.variables | env, *rest, **named)

        if self.lines:
            RunProcess._spawnProcess = spawn_with_secrets

    def mask_output(self, protocol: Any) -> None:
        receive, end = protocol.childDataReceived, protocol.processEnded
        masks: dict[int, Mask] = defaultdict(lambda: Mask(self.lines))

        def pass_on(descriptor: int, output: bytes) -> None:
            if output:
                receive(descriptor, output)

        def ended(status: object) -> None:
            for descriptor, mask in masks.items():
                pass_on(descriptor, mask.held)
            end(status)

        protocol.childDataReceived = lambda it, chunk: pass_on(it, masks[it].feed(chunk))
        protocol.processEnded = ended
