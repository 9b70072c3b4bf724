"""Install a set of conda-forge packages into the user's cache, once and safely."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs

from logitree.errors import RuntimeSetupError

_MARKER = "logitree-complete"
# Unpacked size, plus room for the archives while they are being unpacked.
_FREE_BYTES_NEEDED = 900_000_000


@dataclass(frozen=True)
class PackageSet:
    """Version constraints, and a folder of exact pins for the platforms that have them."""

    name: str
    specs: tuple[str, ...]
    pins_folder: Path

    @property
    def pins_file(self) -> Path:
        return self.pins_folder / f"{self.name}-{sys.platform}-{platform.machine()}.txt"

    @cached_property
    def pins(self) -> list[str]:
        file = self.pins_file
        lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
        return [line for line in lines if not line.startswith("#")]

    @property
    def prefix(self) -> Path:
        """Named after its contents, so that two versions of logitree can share a cache."""
        digest = hashlib.sha256("\n".join(self.pins or self.specs).encode()).hexdigest()
        return home() / f"{self.name}-{digest[:10]}"

    @property
    def installed(self) -> bool:
        return (self.prefix / _MARKER).exists()

    def remove(self) -> None:
        """Installed files are hard links to the downloads, so damage to one is in both."""
        (self.prefix / _MARKER).unlink(missing_ok=True)
        for folder in (self.prefix, home() / "downloads"):
            shutil.rmtree(folder, ignore_errors=True)


RUNTIME = PackageSet(
    "runtime",
    (
        "python=3.12",
        "r-base=4.5",
        "rpy2=3.6",
        "r-arm=1.14",
        "r-mass",
        "r-nnet",
        "r-lme4",
        "r-cardata",
    ),
    Path(__file__).parent / "pins",
)


def home() -> Path:
    chosen = os.environ.get("LOGITREE_HOME") or platformdirs.user_cache_dir("logitree")
    return Path(chosen).expanduser().absolute()


def ensure_installed(packages: PackageSet = RUNTIME) -> Path:
    """The folder that holds `packages`, installing them first if need be."""
    if packages.installed:
        return packages.prefix
    import filelock

    if any(character.isspace() for character in str(home())):
        raise RuntimeSetupError(
            f"R cannot start from a path that contains a space, as {str(home())!r} does. "
            "Set the environment variable LOGITREE_HOME to a folder without one."
        )
    try:
        home().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(home() / "install.lock")
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            print("logitree: waiting for another process to install R.", file=sys.stderr)
            lock.acquire()
        try:
            if not packages.installed:
                _install(packages)
        finally:
            lock.release()
    except OSError as error:
        raise _failure(str(error)) from error
    return packages.prefix


def _install(packages: PackageSet) -> None:
    # Whatever an interrupted install left is unusable; its downloads are kept elsewhere.
    shutil.rmtree(packages.prefix, ignore_errors=True)
    free = shutil.disk_usage(home()).free
    if free < _FREE_BYTES_NEEDED:
        raise _failure(f"No space left: only {free / 1e6:,.0f} MB are free")
    request = {
        "specs": packages.specs,
        "pins": packages.pins,
        "prefix": str(packages.prefix),
        "cache": str(home() / "downloads"),
    }
    with subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("install_child.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            problem = _follow(child, request)
            if child.wait():
                raise _failure(problem or "the installer was interrupted")
        except KeyboardInterrupt:
            print("logitree: install interrupted; the next use resumes it.", file=sys.stderr)
            raise
        finally:
            child.kill()
    (packages.prefix / _MARKER).touch()


def _follow(child: subprocess.Popen[str], request: object) -> str | None:
    """Send the request and show progress. Returns the child's error, if it reports one."""
    from tqdm.auto import tqdm

    assert child.stdin
    assert child.stdout
    print(json.dumps(request), file=child.stdin, flush=True)
    messages = map(json.loads, child.stdout)
    plan: dict[str, Any] = next(messages, {})
    if "packages" not in plan:
        return plan.get("error")
    print(
        f"logitree: installing R 4.5 and its packages from conda-forge into {home()} "
        f"(once; {plan['size'] / 1e6:.0f} MB to download).",
        file=sys.stderr,
    )
    with tqdm(total=plan["packages"], unit="package", leave=False, disable=None) as bar:
        for message in messages:
            if "error" in message:
                return str(message["error"])
            bar.update()
    return None


def _failure(reason: str) -> RuntimeSetupError:
    lowered = reason.lower()
    if "no space left" in lowered or "quota" in lowered:
        advice = (
            f"The disk is full: make {_FREE_BYTES_NEEDED / 1e6:.0f} MB of room, "
            "or set LOGITREE_HOME to a folder on another disk."
        )
    elif any(sign in lowered for sign in ("fetch", "request", "connect", "download")):
        advice = (
            "conda-forge could not be reached: check the network or proxy and try again. "
            "For a machine with no network, run `logitree setup` where there is one, "
            "or set LOGITREE_R=system to use an R that is already installed."
        )
    else:
        advice = "Try again, or set LOGITREE_HOME to a folder that you can write to."
    return RuntimeSetupError(f"Could not install R into {home()}. {advice}\nThe cause: {reason}")
