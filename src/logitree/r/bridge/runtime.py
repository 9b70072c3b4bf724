"""Which Python and R a worker runs on, and the clean environment that they get."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from logitree.errors import RuntimeSetupError
from logitree.r.bridge.installer import ensure_installed

_WINDOWS = sys.platform == "win32"
_ALWAYS_KEPT = ("SYSTEMROOT", "TEMP", "TMP", "TMPDIR", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# The user's own R is found, and finds its packages, through these.
_KEPT_FOR_SYSTEM_R = (
    "HOME", "USERPROFILE", "LOCALAPPDATA", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH", "R_HOME", "R_LIBS", "R_LIBS_USER", "R_LIBS_SITE", "RPY2_CFFI_MODE",
)  # fmt: skip
_SETTINGS = {
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    # R then sorts text as Python does.
    "LC_COLLATE": "C",
    "LANGUAGE": "en",
    "TZ": "UTC",
    "PYTHONUTF8": "1",
    # Cores go to separate workers, and one thread keeps results reproducible.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_SYSTEM_R_CHECK = """
cat(R.home(), as.character(getRversion()), paste(.libPaths(), collapse = .Platform$path.sep),
    Sys.getenv("LD_LIBRARY_PATH"),
    paste(Filter(function(p) !nzchar(system.file(package = p)), c("arm", "MASS", "nnet", "lme4")),
          collapse = " "),
    "end", sep = "\\n")
"""


@dataclass(frozen=True)
class Runtime:
    python: Path
    rscript: Path
    environment: dict[str, str]


def uses_system_r() -> bool:
    choice = os.environ.get("LOGITREE_R") or "managed"
    if choice not in ("managed", "system"):
        raise RuntimeSetupError(
            f"LOGITREE_R must be 'system' or 'managed' (the default); got {choice!r}."
        )
    return choice == "system"


def current_runtime() -> Runtime:
    """The runtime that `LOGITREE_R` selects, installed first if need be."""
    return _system_runtime() if uses_system_r() else managed_runtime(ensure_installed())


def managed_runtime(prefix: Path) -> Runtime:
    r_home = prefix / "lib" / "R"
    if _WINDOWS:
        python, rscript = prefix / "python.exe", r_home / "bin" / "Rscript.exe"
        path = [prefix, prefix / "Library" / "bin", r_home / "bin" / "x64"]
    else:
        python, rscript = prefix / "bin" / "python", prefix / "bin" / "Rscript"
        path = [prefix / "bin", Path("/usr/bin"), Path("/bin")]
    own = {
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(prefix),
        "R_HOME": str(r_home),
        "R_LIBS_USER": str(r_home / "library"),
        "PYTHONNOUSERSITE": "1",
    }
    return Runtime(python, rscript, _clean_environment(_ALWAYS_KEPT) | own)


def foreign_environment() -> dict[str, str]:
    """The environment for an R that is not ours: clean, but able to find its own packages."""
    return _clean_environment(_ALWAYS_KEPT + _KEPT_FOR_SYSTEM_R)


def _clean_environment(kept: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in kept if name in os.environ} | _SETTINGS


@cache
def _system_runtime() -> Runtime:
    environment = foreign_environment()
    r_home = environment.get("R_HOME")
    rscript = shutil.which("Rscript", path=str(Path(r_home, "bin")) if r_home else None)
    if rscript is None:
        place = f"under R_HOME ({r_home})" if r_home else "on the PATH"
        raise _unusable([f"there is no Rscript {place}"])
    check = subprocess.run(
        [rscript, "--no-init-file", "-e", " ".join(_SYSTEM_R_CHECK.split())],
        env=environment,
        capture_output=True,
        encoding="utf-8",
    )
    if check.returncode:
        raise _unusable([f"{rscript} did not run ({check.stderr.strip()})"])
    r_home, r_version, libraries, shared_libraries, missing, _ = check.stdout.splitlines()[-6:]
    problems = _version_problems(r_version)
    if missing:
        wanted = ", ".join(f'"{package}"' for package in missing.split())
        problems.append(f"R lacks packages (in R, run install.packages(c({wanted})))")
    if problems:
        raise _unusable(problems)
    found = {"R_HOME": r_home, "R_LIBS": libraries, "LD_LIBRARY_PATH": shared_libraries}
    return Runtime(Path(sys.executable), Path(rscript), environment | found)


def _version_problems(r_version: str) -> list[str]:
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
    return RuntimeSetupError(
        f"LOGITREE_R=system, but {'; and '.join(problems)}. "
        "Or unset LOGITREE_R, and logitree will install an R of its own."
    )
