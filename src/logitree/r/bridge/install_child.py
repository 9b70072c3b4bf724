"""Run py-rattler, in a process of its own because it can crash the interpreter at exit.

Reads one JSON request from standard input and reports in JSON lines. It imports
nothing from logitree, so that it starts quickly.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import rattler

CHANNEL = "conda-forge"
# r-base asks for these only so that it can build packages from source.
BUILD_TOOLS = (
    "gcc_", "gxx_", "gfortran_", "clang", "binutils", "sysroot_", "kernel-headers_",
    "libgcc-devel_", "libstdcxx-devel_", "libsanitizer", "pandoc",
)  # fmt: skip


def report(**message: object) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


async def solve(specs: list[str], cache: Path, glibc: str | None = None) -> list[Any]:
    """The packages that meet `specs`, on this system or on one with an older `glibc`."""
    libc = rattler.Override.string(glibc) if glibc else rattler.Override.default_env_var()
    records = await rattler.solve(
        [CHANNEL],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(
            overrides=rattler.VirtualPackageOverrides(libc=libc)
        ),
    )
    return [record for record in records if not record.name.normalized.startswith(BUILD_TOOLS)]


def pin_line(record: Any) -> str:
    return f"{record.subdir}/{record.file_name} {record.sha256.hex()} {record.size}"


def pinned_record(line: str) -> Any:
    """The package that a `pin_line` names. The download is checked against its hash."""
    path, sha256, size = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name,
        version,
        rattler.BuildString(build),
        0,
        subdir,
        sha256=bytes.fromhex(sha256),
        size=int(size),
    )
    channel = rattler.Channel(CHANNEL).base_url
    return rattler.RepoDataRecord(package, file_name, channel + path, channel)


class Reporter(rattler.InstallerReporter):
    def on_link_complete(self, index: int) -> None:
        report(linked=1)


async def install(request: dict[str, Any]) -> None:
    cache = Path(request["cache"])
    records = [pinned_record(line) for line in request["pins"]]
    records = records or await solve(request["specs"], cache)
    report(packages=len(records), size=sum(record.size for record in records))
    reporter = Reporter()  # type: ignore[abstract]  # The other hooks do nothing.
    await rattler.install(
        records, request["prefix"], cache_dir=cache / "packages", reporter=reporter
    )


def exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        asyncio.run(install(request))
    except Exception as error:
        report(error=str(error))
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
