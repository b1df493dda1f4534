"""Fetches what the tests take from conda-forge. `scripts/setup` runs this program.

usage: conda.py install DIRECTORY SPEC...   install packages and their dependencies
       conda.py nvidia DIRECTORY            fill a copy of NVIDIA's download site
"""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

CHANNEL = "conda-forge"

# conda-forge repacks NVIDIA's redistributable archives, and splits some of them. For each
# release that a shipped image has, these tables give the packages that make up each archive.
CUDART = ["cuda-cudart_linux-64", "cuda-cudart-dev_linux-64", "cuda-cudart-static_linux-64"]
RELEASES = {
    "12.8.1": {
        "cuda_nvcc": (
            "12.8.93",
            ["cuda-nvcc-tools", "cuda-nvvm-tools", "cuda-crt-tools", "cuda-crt-dev_linux-64"],
        ),
        "cuda_cudart": ("12.8.90", CUDART),
        "cuda_cccl": ("12.8.90", ["cuda-cccl_linux-64"]),
        "libcurand": ("10.3.9.90", ["libcurand-dev"]),
    },
    "13.0.2": {
        "cuda_nvcc": ("13.0.88", ["cuda-nvcc-tools", "cuda-crt-tools"]),
        "cuda_crt": ("13.0.88", ["cuda-crt-dev_linux-64"]),
        "libnvvm": ("13.0.88", ["cuda-nvvm-tools"]),
        "cuda_cudart": ("13.0.96", CUDART),
        "cuda_cccl": ("13.0.85", ["cuda-cccl_linux-64"]),
        "libcurand": ("10.4.0.35", ["libcurand-dev"]),
    },
}


async def install(prefix: Path, specs: list[str]) -> None:
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], specs, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)


async def unpack(prefix: Path, version: str, names: list[str]) -> None:
    """Installs these packages without their dependencies."""
    specs = [f"{name}=={version}" for name in names]
    found = await rattler.Gateway().query([CHANNEL], ["linux-64", "noarch"], specs, False)
    builds = sorted((it for subdir in found for it in subdir), key=lambda it: it.build_number)
    newest = {record.name.normalized: record for record in builds}
    await rattler.install([newest[name] for name in names], prefix, show_progress=False)


async def write_archive(site: Path, name: str, version: str, packages: list[str]) -> dict[str, str]:
    """Packs one component in NVIDIA's layout, and gives its entry in the manifest."""
    top = f"{name}-linux-x86_64-{version}-archive"
    archive = site / name / "linux-x86_64" / f"{top}.tar.xz"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site) as scratch:
        prefix, tree = Path(scratch, "prefix"), Path(scratch, top)
        await unpack(prefix, version, packages)
        # conda-forge keeps headers and libraries under targets/, and links to them from outside.
        moved = prefix / "targets" / "x86_64-linux"
        for folder, parts in [(moved, ["include", "lib"]), (prefix, ["bin", "nvvm"])]:
            for part in (folder / it for it in parts if (folder / it).is_dir()):
                shutil.copytree(part, tree / part.name, symlinks=True)
        subprocess.run(["tar", "-I", "xz -0 -T0", "-cf", archive, "-C", scratch, top], check=True)
    return {
        "relative_path": str(archive.relative_to(site)),
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "size": str(archive.stat().st_size),
    }


async def write_nvidia_site(site: Path) -> None:
    for release, components in RELEASES.items():
        manifest: dict[str, object] = {"release_label": release}
        for name, (version, packages) in components.items():
            archive = await write_archive(site, name, version, packages)
            manifest[name] = {"name": name, "version": version, "linux-x86_64": archive}
        (site / f"redistrib_{release}.json").write_text(json.dumps(manifest))


def main() -> None:
    match sys.argv[1:]:
        case ["install", directory, *specs]:
            asyncio.run(install(Path(directory).resolve(), specs))
        case ["nvidia", directory]:
            asyncio.run(write_nvidia_site(Path(directory).resolve()))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
    # A thread of py-rattler can still call Python while the interpreter shuts down, which crashes
    # the process. Exiting at once skips the shutdown.
    # https://github.com/PyO3/pyo3-async-runtimes/issues/40
    os._exit(0)
