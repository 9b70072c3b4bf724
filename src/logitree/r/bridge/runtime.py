"""Which Python and R a worker runs on: logitree's own, or the user's."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from logitree.errors import RuntimeSetupError
from logitree.r.bridge.environment import foreign_environment, managed_environment
from logitree.r.bridge.host import WINDOWS, short_path
from logitree.r.bridge.installer import ensure_installed
from logitree.r.bridge.packages import program_folders, python_of
from logitree.r.bridge.unavailable import r_unavailable

__all__ = [
    "Runtime",
    "current_runtime",
    "foreign_environment",
    "managed_runtime",
    "run_script",
    "start_failure",
    "uses_system_r",
]


@dataclass(frozen=True)
class Runtime:
    """An R, the Python that embeds it, and their environment variables.

    On Windows, Python must be told the `dll_folders`: it does not search the PATH for DLLs.
    """

    python: Path
    rscript: Path
    environment: dict[str, str]
    dll_folders: tuple[Path, ...] = ()


def uses_system_r() -> bool:
    choice = os.environ.get("LOGITREE_R") or "managed"
    if choice not in ("managed", "system"):
        raise r_unavailable(
            f"LOGITREE_R must be 'system' or 'managed' (the default); got {choice!r}."
        )
    return choice == "system"


def current_runtime() -> Runtime:
    """The runtime that `LOGITREE_R` selects, installed first if need be."""
    return _system_runtime() if uses_system_r() else managed_runtime(ensure_installed())


def managed_runtime(prefix: Path) -> Runtime:
    prefix = short_path(prefix)
    environment = managed_environment(prefix)
    if not WINDOWS:
        return Runtime(python_of(prefix), prefix / "bin" / "Rscript", environment)
    rscript = prefix / "lib" / "R" / "bin" / "Rscript.exe"
    return Runtime(python_of(prefix), rscript, environment, tuple(program_folders(prefix)))


def run_script(
    script: Path,
    rscript: str | os.PathLike[str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run an R file in a new process, with no start-up file of the working folder.

    `rscript` is the program to use in place of the current runtime's, and `variables` are
    added to its environment. The result's `args[0]` is the program that ran.
    """
    if rscript is None:
        runtime = current_runtime()
        program = str(runtime.rscript)
        environment = runtime.environment
    elif found := shutil.which(Path(rscript).expanduser()):
        program = found
        environment = foreign_environment()
    else:
        raise r_unavailable(f"There is no program {str(rscript)!r}. Give the path of an Rscript.")
    try:
        return subprocess.run(
            [program, "--no-init-file", short_path(script.parent) / script.name],
            env=environment | dict(variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise start_failure(f"{program}: {error.strerror or error}") from error


def start_failure(cause: str) -> RuntimeSetupError:
    return r_unavailable(
        "R did not start. `logitree doctor` shows which R is used, and `logitree setup --force` "
        "rebuilds logitree's own from its downloads.",
        cause,
    )


def _system_runtime() -> Runtime:
    rscript, found = _find_system_r()
    environment = foreign_environment() | found
    if WINDOWS:
        # R's packages find R.dll through the PATH.
        dlls = Path(found["R_HOME"], "bin", "x64")
        environment["PATH"] = os.pathsep.join([str(dlls), environment.get("PATH", "")])
    return Runtime(Path(sys.executable), rscript, environment)


@cache
def _find_system_r() -> tuple[Path, dict[str, str]]:
    """The user's Rscript, and the variables with which an embedded R finds the same packages."""
    r_home = os.environ.get("R_HOME")
    rscript = shutil.which("Rscript", path=str(Path(r_home, "bin")) if r_home else None)
    if rscript is None:
        place = f"under R_HOME ({r_home})" if r_home else "on the PATH, and R_HOME is not set"
        raise _unusable([f"there is no Rscript {place}"])
    check = run_script(Path(__file__).with_name("describe.R"), rscript)
    lines = check.stdout.splitlines()
    if check.returncode or len(lines) < 6:
        raise _unusable([f"{rscript} did not run ({check.stderr.strip()})"])
    r_home, r_version, libraries, shared_libraries, missing, _ = lines[-6:]
    problems = _version_problems(r_version)
    if missing:
        wanted = ", ".join(f'"{package}"' for package in missing.split())
        problems.append(f"R lacks packages (in R, run install.packages(c({wanted})))")
    if problems:
        raise _unusable(problems)
    found = {"R_HOME": r_home, "R_LIBS": libraries, "LD_LIBRARY_PATH": shared_libraries}
    return Path(rscript).absolute(), found


def _version_problems(r_version: str) -> list[str]:
    import importlib.metadata

    if _release(r_version) < (4, 2):
        return [f"R {r_version} is too old (4.2 or later is needed)"]
    try:
        rpy2_version = importlib.metadata.version("rpy2-rinterface")
    except importlib.metadata.PackageNotFoundError:
        return ["rpy2 3.6 or later is not installed (install logitree with its 'system-r' extra)"]
    if _release(r_version) < (4, 5) and _release(rpy2_version) >= (3, 6, 6):
        return [
            f"rpy2-rinterface {rpy2_version} does not work with R {r_version} "
            "(run pip install 'rpy2-rinterface<3.6.6', or upgrade R to 4.5)"
        ]
    return []


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _unusable(problems: list[str]) -> RuntimeSetupError:
    return r_unavailable(
        f"LOGITREE_R=system, but {'; and '.join(problems)}. "
        "Or unset LOGITREE_R, and logitree will install an R of its own."
    )
