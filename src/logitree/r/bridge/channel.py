"""Solving, fetching and installing packages from conda-forge, or from the user's mirror of it."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from logitree.errors import RuntimeSetupError
from logitree.r.bridge.packages import PackageSet, downloads, home, system_name
from logitree.r.bridge.unavailable import r_unavailable

# Unpacked size, plus room for the archives while they are being unpacked.
FREE_BYTES_NEEDED = 900_000_000
_MIRROR = "LOGITREE_CONDA_MIRROR"
_FULL_DISK = re.compile(r"no space left|not enough space|quota", re.IGNORECASE)
_WRONG_HASH = re.compile(r"(hash|checksum|sha-?256) mismatch", re.IGNORECASE)
_NOT_FOUND = re.compile(r"404 not found|could not find subdir", re.IGNORECASE)
_REFUSED = re.compile(r"401 unauthorized|403 forbidden", re.IGNORECASE)
_NETWORK = re.compile(r"error sending request|connect|timed out|http status", re.IGNORECASE)


def channel() -> str:
    """What py-rattler is to call the source of packages."""
    mirror = os.environ.get(_MIRROR)
    if not mirror:
        return "conda-forge"
    if mirror.startswith(("https://", "http://", "file://")):
        return mirror
    folder = Path(mirror).expanduser().absolute()
    if not folder.is_dir():
        raise r_unavailable(
            f"{_MIRROR} must be the address of a copy of conda-forge, starting with https:// "
            f"or http://, or a folder that holds one; got {_without_secrets(mirror)!r}."
        )
    return folder.as_uri()


def source_name() -> str:
    """The source of packages, as messages call it."""
    mirror = os.environ.get(_MIRROR)
    return f"the mirror {_without_secrets(mirror)}" if mirror else "conda-forge"


def _without_secrets(text: str) -> str:
    """An address may hold a password, or conda's /t/TOKEN/."""
    text = re.sub(r"[^\s/:@]+(:[^\s/]*)?@(?=[\w\[])", "***@", text)
    return re.sub(r"(://\S*?/t/)[^\s/]+", r"\1***", text)


def exact_packages(packages: PackageSet) -> list[str]:
    """The pins to install, solved first where logitree brings none for this platform."""
    if not packages.known_pins():
        (solution,) = _ask_rattler(task="solve", specs=packages.specs)
        packages.remember(solution["pins"])
    return packages.known_pins()


def transfer(task: Literal["install", "fetch"], pins: list[str], folder: Path) -> None:
    """Install the packages into `folder`, or fetch their archives there, showing progress."""
    from tqdm.auto import tqdm

    with tqdm(total=len(pins), unit="package", leave=False, disable=None) as bar:
        for _ in _ask_rattler(task=task, pins=pins, folder=str(folder)):
            bar.update()


def _ask_rattler(**request: object) -> Iterator[dict[str, Any]]:
    request |= {"channel": channel(), "downloads": str(downloads()), "parent": os.getpid()}
    with subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("install_child.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        assert child.stdin
        assert child.stdout
        try:
            print(json.dumps(request), file=child.stdin, flush=True)
            for message in map(json.loads, child.stdout):
                if "error" in message:
                    raise install_failure(message["error"], message["kind"])
                yield message
            if code := child.wait():
                raise install_failure(f"py-rattler, the installer, stopped with code {code}")
        finally:
            child.kill()


def install_failure(cause: str, kind: str = "") -> RuntimeSetupError:
    """`kind` is the name of py-rattler's exception, if it raised one."""
    return r_unavailable(
        f"Could not install R into {home()}. {_advice(cause, kind)}", _without_secrets(cause)
    )


def _advice(cause: str, kind: str) -> str:
    source = source_name()
    if kind == "SolverError":
        return (
            f"The network works, but {source} has no set of the packages that suits this system "
            f"({system_name()}). Install R yourself, and set LOGITREE_R=system."
        )
    if _FULL_DISK.search(cause):
        return (
            f"The disk is full: make {FREE_BYTES_NEEDED / 1e6:.0f} MB of room, "
            "or set LOGITREE_HOME to a folder on another disk."
        )
    if _WRONG_HASH.search(cause):
        return f"A package from {source} is not the file that was expected, so it was not used."
    if _NOT_FOUND.search(cause):
        return (
            f"A file is missing from {source}. If {_MIRROR} is set, it must name a whole "
            "copy of conda-forge: the folder that holds noarch."
        )
    if _REFUSED.search(cause):
        return f"Access to {source} was refused: check the password or token, and the proxy."
    if _NETWORK.search(cause):
        return (
            f"The packages at {source} could not be reached: check the network or proxy and try "
            f"again, or set {_MIRROR} to a mirror. For a machine with no network, run `logitree "
            "setup --make-bundle FILE` where there is one, and `logitree setup --from-bundle FILE` "
            "here. Or set LOGITREE_R=system to use an R that is already installed."
        )
    return "Try again, or set LOGITREE_HOME to a folder that you can write to."
