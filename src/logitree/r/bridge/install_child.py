"""Run py-rattler, in a process of its own because it can crash the interpreter at exit.

Reads one JSON request from standard input and reports in JSON lines. It imports
nothing from logitree, so that it starts quickly.
"""

from __future__ import annotations

import asyncio
import json
import os
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.package_streaming import download_to_path

# r-base asks for these only so that it can build packages from source, and R Markdown for pandoc.
BUILD_TOOLS = ("gcc_", "gxx_", "gfortran_", "clang", "pandoc")


def report(**message: object) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


async def solve(
    channel: str, specs: list[str], downloads: Path, glibc: str | None = None
) -> list[Any]:
    """The packages that meet `specs`, on this system or on one with an older `glibc`."""
    libc = rattler.Override.string(glibc) if glibc else rattler.Override.default_env_var()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(
            overrides=rattler.VirtualPackageOverrides(libc=libc)
        ),
    )
    return needed_to_run(records, specs)


def needed_to_run(records: list[Any], specs: list[str]) -> list[Any]:
    """Leave out the build tools, and whatever only they need, such as LLVM on macOS."""
    unvisited = {record.name.normalized: record for record in records}
    needed = []
    wanted = list(specs)
    while wanted:
        name = rattler.MatchSpec(wanted.pop()).name.normalized
        if name in unvisited and not name.startswith(BUILD_TOOLS):
            needed.append(unvisited.pop(name))
            wanted += needed[-1].depends
    return needed


def pin_line(record: Any) -> str:
    return f"{record.subdir}/{record.file_name} {record.sha256.hex()} {record.size}"


def pinned_record(line: str, channel: str, downloads: Path) -> Any:
    """The package that a `pin_line` names. Its archive is taken from a bundle, if one gave it."""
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
    base_url = rattler.Channel(channel).base_url
    archive = downloads / "archives" / path
    url = archive.as_uri() if archive.exists() else base_url + path
    return rattler.RepoDataRecord(package, file_name, url, base_url)


class Reporter(rattler.InstallerReporter):
    """The installation's progress, as it is shown."""

    def on_link_complete(self, index: int) -> None:
        report(done=1)


async def install(records: list[Any], prefix: str, downloads: Path) -> None:
    # Installed files are hard links to the cached ones, so damage to one is in both.
    cache = rattler.PackageCache.new_layered(
        [downloads / "packages"], validation_mode=rattler.ValidationMode.full()
    )
    reporter = Reporter()  # type: ignore[abstract]  # The other hooks do nothing.
    await rattler.install(records, prefix, package_cache=cache, reporter=reporter)


async def fetch(records: list[Any], folder: Path) -> None:
    """Put the packages' archives, still packed, into `folder`."""
    client = rattler.Client.default_client()
    turns = asyncio.Semaphore(8)

    async def fetch_one(record: Any) -> None:
        target = folder / record.subdir / record.file_name
        target.parent.mkdir(exist_ok=True)
        if record.url.startswith("file:"):
            from urllib.request import url2pathname

            shutil.copyfile(url2pathname(record.url.removeprefix("file:")), target)
        else:
            async with turns:
                await download_to_path(client, record.url, target)
        report(done=1)

    await asyncio.gather(*map(fetch_one, records))


async def answer(request: dict[str, Any]) -> None:
    channel = request["channel"]
    downloads = Path(request["downloads"])
    if request["task"] == "solve":
        report(pins=sorted(map(pin_line, await solve(channel, request["specs"], downloads))))
        return
    records = [pinned_record(line, channel, downloads) for line in request["pins"]]
    if request["task"] == "fetch":
        await fetch(records, Path(request["folder"]))
    else:
        await install(records, request["folder"], downloads)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    runpy.run_path(str(Path(__file__).with_name("lifetime.py")))["exit_with_parent"](
        request["parent"]
    )
    try:
        asyncio.run(answer(request))
    except KeyboardInterrupt:  # On Windows Ctrl-C reaches this process too.
        os._exit(1)
    except Exception as error:
        report(error=str(error), kind=type(error).__name__)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
