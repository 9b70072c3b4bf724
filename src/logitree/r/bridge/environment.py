"""The clean environment variables under which R starts, whichever R it is."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from logitree.r.bridge.host import WINDOWS, has_space, short_path, windows_folder
from logitree.r.bridge.packages import program_folders
from logitree.r.bridge.unavailable import r_unavailable

_ALWAYS_KEPT = (
    "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE",
    "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "PATHEXT", "PROCESSOR_ARCHITECTURE",
)  # fmt: skip
# The user's own R is found, and finds its packages, through these.
_KEPT_FOR_USERS_R = (
    "HOME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PATH",
    "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "R_HOME", "R_USER", "R_LIBS",
    "R_LIBS_USER", "R_LIBS_SITE", "RPY2_CFFI_MODE",
)  # fmt: skip
_SETTINGS = {
    # R then sorts text as Python does.
    "LC_COLLATE": "C",
    "LANGUAGE": "en",
    "TZ": "UTC",
    "PYTHONUTF8": "1",
    # Cores go to separate workers, and one thread keeps results reproducible.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # Left unset, these mean the working folder's .Rprofile and .Renviron. A flag such as
    # --vanilla is not enough, because rpy2 starts an Rscript of its own without it.
    "R_PROFILE_USER": os.devnull,
    "R_ENVIRON_USER": os.devnull,
}
_TEMPORARY_BYTES_NEEDED = 2**16


def managed_environment(prefix: Path) -> dict[str, str]:
    """The environment for the R that logitree installed in `prefix`."""
    r_home = prefix / "lib" / "R"
    return _clean_environment(_ALWAYS_KEPT) | {
        "PATH": os.pathsep.join(map(str, program_folders(prefix) + _system_folders())),
        "HOME": str(prefix),
        "R_USER": str(prefix),
        "R_HOME": str(r_home),
        "R_LIBS_USER": str(r_home / "library"),
        "PYTHONNOUSERSITE": "1",
    }


def foreign_environment() -> dict[str, str]:
    """The environment for an R that is not ours: clean, but able to find its own packages."""
    environment = _clean_environment(_ALWAYS_KEPT + _KEPT_FOR_USERS_R)
    # The .Renviron in the user's home often says where those packages are.
    settings = os.environ.get("R_ENVIRON_USER") or str(_users_r_folder() / ".Renviron")
    return environment | {"R_ENVIRON_USER": settings}


def _users_r_folder() -> Path:
    """What R means by `~`."""
    if not WINDOWS:
        return Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib's fails if there is none)
    import platformdirs

    chosen = os.environ.get("R_USER") or os.environ.get("HOME")
    return Path(chosen or platformdirs.user_documents_dir())


def _system_folders() -> list[Path]:
    if WINDOWS:
        return [windows_folder() / "System32", windows_folder()]
    return [Path("/usr/bin"), Path("/bin")]


def _clean_environment(kept: tuple[str, ...]) -> dict[str, str]:
    environment = {name: os.environ[name] for name in kept if name in os.environ} | _SETTINGS
    environment |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(_temporary_folder()))
    if WINDOWS:
        # Rscript.exe starts R through the shell.
        shell = os.environ.get("COMSPEC") or str(windows_folder() / "System32" / "cmd.exe")
        return environment | {"COMSPEC": shell}
    return environment | {"LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}


def _temporary_candidates() -> list[Path]:
    """The user's temporary folder, and then the system's."""
    candidates = [windows_folder() / "Temp" if WINDOWS else Path("/tmp")]
    with suppress(FileNotFoundError):  # Raised if Python can write to none at all.
        candidates.insert(0, short_path(Path(tempfile.gettempdir())))
    return candidates


def _temporary_folder() -> Path:
    """One that R can start with. It fails obscurely if the folder is full, or has a space."""
    problems = {}
    for folder in _temporary_candidates():
        if has_space(folder):
            problems[folder] = "R cannot use a path with a space"
            continue
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(_TEMPORARY_BYTES_NEEDED))
        except OSError as error:
            problems[folder] = error.strerror or str(error)
        else:
            return folder
    found = "; ".join(f"{folder}: {problem}" for folder, problem in problems.items())
    raise r_unavailable(
        f"R needs a temporary folder that it can write to ({found}). Make room there, or set "
        "TMPDIR to another folder. R itself does not need reinstalling."
    )
