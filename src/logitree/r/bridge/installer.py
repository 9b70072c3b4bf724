"""Install a set of conda-forge packages into the user's cache, once and safely."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from logitree.errors import FileError
from logitree.io.atomic import replacing
from logitree.r.bridge.channel import (
    FREE_BYTES_NEEDED,
    exact_packages,
    install_failure,
    source_name,
    transfer,
)
from logitree.r.bridge.host import WINDOWS, has_space, short_path
from logitree.r.bridge.packages import RUNTIME, PackageSet, downloads, home
from logitree.r.bridge.unavailable import r_unavailable
from logitree.r.bridge.wheels import install_wheels


def ensure_installed(packages: PackageSet = RUNTIME) -> Path:
    """The folder that holds `packages`, installing them first if need be."""
    try:
        ready = packages.installed
    except OSError as error:
        raise install_failure(str(error)) from error
    if not ready:
        with installing(packages):
            if not packages.installed:
                install(packages)
    return packages.prefix


def reinstall(packages: PackageSet = RUNTIME) -> None:
    """Install afresh. Downloads are checked, and only damaged ones are fetched again."""
    with installing(packages):
        install(packages)


@contextmanager
def installing(packages: PackageSet) -> Iterator[None]:
    """The sole right to change the cache. What the system refuses is a failure to install."""
    import filelock

    # Elsewhere R starts through a shell script, which cannot take a space.
    if has_space(home()) and not WINDOWS:
        raise r_unavailable(
            f"R cannot start from a path that contains a space, as {str(home())!r} does. "
            "Set the environment variable LOGITREE_HOME to a folder without one."
        )
    try:
        home().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(home() / "install.lock")
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            _say("waiting for another process to install R.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except (OSError, FileError) as error:
        if packages.moved_from:
            raise r_unavailable(
                f"R was installed in {packages.moved_from.parent}, and cannot run from {home()} "
                "until it is rebuilt there. Run `logitree setup` once as a user who can write "
                "to that folder, or put it back where it was.",
                str(error),
            ) from error
        raise install_failure(str(error)) from error


def install(packages: PackageSet) -> None:
    """Build the installation, in place of any that is there. Call it inside `installing`."""
    # With its downloads at hand, an installation is little more than links to them.
    if not (downloads() / "packages").exists():
        free = shutil.disk_usage(home()).free
        if free < FREE_BYTES_NEEDED:
            raise install_failure(f"No space left: only {free / 1e6:,.0f} MB are free")
    pins = exact_packages(packages)
    try:
        _say(_announcement(packages, pins))
        with _keeping_the_old_until_done(packages):
            transfer("install", pins, short_path(home()) / packages.identity)
            install_wheels(packages)
            with replacing(packages.marker) as scratch:
                scratch.write_text(str(packages.prefix), encoding="utf-8")
    except KeyboardInterrupt:
        _say("install interrupted; the next use resumes it.")
        raise


def _announcement(packages: PackageSet, pins: list[str]) -> str:
    if packages.moved_from:
        return f"R was moved from {packages.moved_from.parent}; rebuilding it in {home()}."
    if packages.installed or (downloads() / "archives").exists():
        return f"installing R 4.5 and its packages into {home()} from the downloads there."
    size = sum(int(pin.split()[2]) for pin in pins)
    return (
        f"installing R 4.5 and its packages from {source_name()} into {home()} "
        f"(once; {size / 1e6:.0f} MB to download)."
    )


@contextmanager
def _keeping_the_old_until_done(packages: PackageSet) -> Iterator[None]:
    """Clears the prefix, but puts a complete installation back if the block fails."""
    prefix = packages.prefix
    old = prefix.with_name(f"old-{prefix.name}")
    if packages.marker.exists():
        shutil.rmtree(old, ignore_errors=True)
        prefix.rename(old)
    # Whatever an interrupted install left is unusable; its downloads are kept elsewhere.
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        yield
    except BaseException:
        if old.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            old.rename(prefix)
        raise
    shutil.rmtree(old, ignore_errors=True)


def _say(news: str) -> None:
    print(f"logitree: {news}", file=sys.stderr)
