"""Extends Buildbot's worker, so that a guard sees each build begin and each command end.

The master sends a step as one or more commands, and learns a command's result only when
the worker reports the command as complete. If the connection drops before that report,
the master runs the whole build again, whatever the step has printed.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Protocol

import extras
from buildbot_worker.pb import ProtocolCommandPb, WorkerForBuilderPb
from tasks import in_background
from twisted.internet.defer import Deferred, ensureDeferred
from twisted.python.failure import Failure

# A script may report a failure with a marker, and lit with a line, and still exit with 0.
FAILURE_MARKER = re.compile(r"@@@(STEP_FAILURE|BUILD_FAILED|STEP_EXCEPTION|BUILD_EXCEPTION)@@@")
FAILED_TEST = re.compile(r"\n(FAIL|XPASS|UNRESOLVED|TIMEOUT): ")
NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded")
LONGEST_MATCH = 32
COMMIT = re.compile(r"[0-9a-f]{40}")


class Guard(Protocol):
    async def before_build(self, builder: str) -> None: ...
    def begin_command(self, command: Command) -> None: ...
    def on_failure_marker(self, command: Command) -> None: ...
    async def finish_command(self, command: Command) -> bool:
        """Returns whether the master may learn the command's result."""


class GuardedBuilder(WorkerForBuilderPb):  # type: ignore[misc]
    def __init__(self, guard: Guard, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.guard = guard
        self.ProtocolCommand = partial(Command, guard, self.name)

    def remote_startBuild(self) -> Deferred[None]:
        return ensureDeferred(self.guard.before_build(self.name))


class Command(ProtocolCommandPb):  # type: ignore[misc]
    def __init__(self, guard: Guard, builder: str, *arguments: Any) -> None:
        self.guard, self.builder = guard, builder
        self.has_failed = self.has_failure_marker = self.says_no_space = self.has_ended = False
        self.exception: Failure | None = None
        self.ends_of_output: dict[str, str] = {}
        super().__init__(*arguments)
        guard.begin_command(self)

    def protocol_args_setup(self, command: str, args: dict[str, Any]) -> None:
        super().protocol_args_setup(command, args)
        words = args.get("command", [])
        words = words.split() if isinstance(words, str) else [str(word) for word in words]
        extras.prepare_for(words)
        is_git = words[:1] == ["git"]
        # The master's checkout step expects some of its git and file commands to fail.
        self.is_compile_or_test = command == "shell" and not is_git
        revision = (args.get("env") or {}).get("BUILDBOT_REVISION")
        self.revision = str(revision)[:64] if revision not in (None, "", "None") else None
        if is_git and not self.revision:
            self.revision = next(filter(COMMIT.fullmatch, words), None)

    def send_update(self, data: list[tuple[str, Any]]) -> None:
        super().send_update(data)
        for key, value in data:
            if key == "rc" and value != 0:
                self.has_failed = True
            elif key in ("stdout", "stderr", "header") and not self.has_ended:
                self.read_output(key, value)

    def read_output(self, stream: str, chunk: str) -> None:
        text = self.ends_of_output.get(stream, "\n") + chunk
        self.ends_of_output[stream] = text[-LONGEST_MATCH:]
        self.says_no_space |= bool(NO_SPACE.search(text))
        # The header lists the command's arguments, which may quote a marker.
        if stream == "header":
            return
        self.has_failed |= bool(FAILED_TEST.search(text))
        if not self.has_failure_marker and FAILURE_MARKER.search(text):
            self.has_failed = self.has_failure_marker = True
            self.guard.on_failure_marker(self)

    def command_complete(self, failure: Failure | None) -> None:
        self.has_ended = True
        self.has_failed |= failure is not None
        in_background(self.complete_if_allowed(failure))

    async def complete_if_allowed(self, failure: Failure | None) -> None:
        try:
            is_allowed = await self.guard.finish_command(self)
        except Exception:
            # The cause of the failure is unknown, so the step ends with this exception.
            is_allowed, failure = True, Failure()
        if is_allowed:
            super().command_complete(self.exception or failure)

    def has_lost_master(self) -> bool:
        """Buildbot drops its reference to the master's step when the connection closes."""
        return self.command_ref is None

    def explain(self, text: str) -> None:
        """Adds a line to the step's log on the master."""
        super().send_update([("header", f"\nbotyard: {text}\n")])
        self.flush_command_output()

    def end_with_exception(self, text: str) -> None:
        """Makes the build purple, for which no author is mailed. llvm-zorg's annotated
        step ignores a command's exception, and needs the marker instead."""
        super().send_update([("stdout", "\n@@@STEP_EXCEPTION@@@\n")])
        self.exception = Failure(RuntimeError(text))
