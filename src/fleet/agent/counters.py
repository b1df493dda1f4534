"""Prints a GPU's error counters as JSON, or fails if the GPU has left the PCI bus.

usage: counters.py COUNTERS

COUNTERS is the table in src/host/counters.rs, as JSON. The agent runs this file as a
separate process, because a read from a hung GPU's files may never return.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

NVIDIA_QUERY = "ecc.errors.uncorrected.volatile.total,ecc.errors.corrected.volatile.total"


def count(counter: dict[str, Any], texts: list[str]) -> int | None:
    """Returns the counter's sum over its files, or None if a file has no value."""
    pattern = re.compile(counter["pattern"])
    found = [pattern.findall(text) for text in texts]
    if not pattern.groups:
        return sum(map(len, found)) if found else None
    return sum(int(numbers[0]) for numbers in found) if found and all(found) else None


def read_sysfs(device: Path, counters: list[dict[str, Any]]) -> dict[str, int]:
    values = {}
    for counter in counters:
        paths = [path for pattern in counter["files"] for path in device.glob(pattern)]
        with suppress(OSError):
            value = count(counter, [path.read_text(errors="replace") for path in paths])
            if value is not None:
                values[counter["name"]] = value
    return values


def parse_nvidia_smi(output: str) -> dict[str, int]:
    """Parses the answer to NVIDIA_QUERY. A GPU without ECC memory answers `[N/A]`."""
    values = zip(["uncorrected", "corrected"], map(str.strip, output.split(",")), strict=False)
    return {name: int(value) for name, value in values if value.isdigit()}


def has_left_the_bus(device: Path) -> bool:
    """A PCI device that does not answer reads as all ones. A virtual function always has
    that vendor id, so the test covers the command and status registers too."""
    with suppress(OSError), (device / "config").open("rb", buffering=0) as config:
        return config.read(8) == b"\xff" * 8
    return False


def main() -> None:
    values = {}
    if address := os.environ.get("BOTYARD_GPU", "").partition("-")[0]:
        device = Path(os.environ.get("BOTYARD_HOST_ROOT", "/"), "sys/bus/pci/devices", address)
        if has_left_the_bus(device):
            sys.exit(f"error: the GPU {address} has fallen off the PCI bus")
        values = read_sysfs(device, json.loads(sys.argv[1]))
    # NVIDIA's driver has no file with the counts of memory errors.
    if os.path.exists("/dev/nvidiactl") and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", f"--query-gpu={NVIDIA_QUERY}", "--format=csv,noheader,nounits"]
        values |= parse_nvidia_smi(subprocess.run(query, capture_output=True, text=True).stdout)
    print(json.dumps(values))


if __name__ == "__main__":
    main()
