"""A real Buildbot master on loopback, configured by `botyard export buildbot --master`."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import CheckFailed, background, run, wait_until, write_files
from trial_lab import Lab

# These are Buildbot's result codes.
SUCCESS, RETRY = 0, 5


class Master:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}/api/v2"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(self, path: str, body: object = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.url}/{path}", data, {"Content-Type": "application/json"}
        )
        with self.opener.open(request, timeout=120) as response:
            return str(response.read().decode())

    def get(self, path: str) -> list[Any]:
        return list(json.loads(self.request(path))[path.rpartition("/")[2]])

    def has_builder(self) -> bool:
        try:
            return bool(self.get("builders") and self.get("forceschedulers"))
        except OSError:
            return False

    def attached(self) -> list[str]:
        return sorted(worker["name"] for worker in self.get("workers") if worker["connected_to"])

    def force(self, worker: str, revision: str) -> None:
        parameters = {"builderid": "1", "workername": worker, "revision": revision}
        body = {"jsonrpc": "2.0", "id": 1, "method": "force", "params": parameters}
        if "error" in (answer := json.loads(self.request("forceschedulers/force", body))):
            raise CheckFailed(f"the master refused to start a build: {answer['error']}")

    def results(self) -> list[int | None]:
        """Returns the result of each build, oldest first. A running build has the result None."""
        builds = sorted(self.get("builds"), key=lambda build: build["buildid"])
        return [build["results"] for build in builds]

    def await_result(self, build: int) -> int | None:
        def has_ended() -> bool:
            results = self.results()
            return len(results) >= build and results[build - 1] is not None

        wait_until(f"build {build} ends", has_ended, True)
        return self.results()[build - 1]

    def output(self, build: int) -> str:
        """Returns the logs of a build so far. The first build has the number 1."""
        if len(self.results()) < build:
            return ""
        steps = self.get(f"builds/{build}/steps")
        logs = [log for step in steps for log in self.get(f"steps/{step['stepid']}/logs")]
        return "\n".join(self.request(f"logs/{log['logid']}/raw") for log in logs)


@contextmanager
def new_master(lab: Lab, *options: str) -> Iterator[Master]:
    context = lab.context
    directory = context.scratch / "master"
    web = f"127.0.0.1:{context.web_port}"
    config = lab.botyard("export", "buildbot", "--master", "--web", web, *options)
    # The lab has the master's address as the guest sees it.
    listen = f"tcp:{context.worker_port}:interface=127.0.0.1"
    config += f'\nBuildmasterConfig["protocols"] = {{"pb": {{"port": "{listen}"}}}}\n'
    write_files(directory, {"master.cfg": config})
    run([context.buildbot, "create-master", directory])
    command = [str(context.buildbot), "start", "--nodaemon", str(directory)]
    with background(command, context.scratch / "master.log"):
        master = Master(context.web_port)
        wait_until("the master starts", master.has_builder, True)
        yield master
