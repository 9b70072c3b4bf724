"""Wheels for an installation's Python, fetched by its pip under the user's settings for pip."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from logitree.r.bridge.packages import (
    PackageSet,
    downloads,
    home,
    program_folders,
    python_of,
    sha256_of,
)
from logitree.r.bridge.unavailable import r_unavailable


def wheel_files(packages: PackageSet) -> list[Path]:
    """The wheels of `packages`, downloaded first if need be. Its Python must be installed."""
    folder = downloads() / "wheels"
    files = []
    for requirement, sha256 in packages.wheels:
        if not _find(folder, sha256):
            folder.mkdir(parents=True, exist_ok=True)
            # pip takes a hash only from a file.
            listing = folder / "requirement.txt"
            listing.write_text(f"{requirement} --hash=sha256:{sha256}", encoding="utf-8")
            _pip(packages, ["download", "--only-binary=:all:", "-r", listing, "-d", folder], {})
        files += _find(folder, sha256)
    return files


def install_wheels(packages: PackageSet) -> None:
    if files := wheel_files(packages):
        # A setting such as `user` or `target` would send the files somewhere else.
        _pip(
            packages,
            ["--isolated", "install", "--no-index", *files],
            {"PIP_CONFIG_FILE": os.devnull},
        )


def _find(folder: Path, sha256: str) -> list[Path]:
    return [file for file in folder.glob("*.whl") if sha256_of(file) == sha256]


def _pip(packages: PackageSet, arguments: list[str | Path], variables: dict[str, str]) -> None:
    prefix = packages.prefix
    path = os.pathsep.join([*map(str, program_folders(prefix)), os.environ.get("PATH", "")])
    done = subprocess.run(
        [python_of(prefix), "-I", "-X", "utf8", "-m", "pip", *arguments, "--no-deps", "--no-input"],
        env=os.environ | {"PATH": path, "PIP_REQUIRE_VIRTUALENV": "0"} | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        wanted = ", ".join(requirement for requirement, _ in packages.wheels)
        raise r_unavailable(
            f"Could not install R into {home()}, because pip could not add {wanted}. Check the "
            "network or proxy and pip's index (PIP_INDEX_URL), or install from a bundle.",
            done.stderr.strip()[-1500:],
        )
