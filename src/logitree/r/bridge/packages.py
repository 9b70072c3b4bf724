"""Which packages make up logitree's R, and where they are kept."""

from __future__ import annotations

import hashlib
import os
import platform
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from logitree.io.atomic import replacing
from logitree.r.bridge.host import WINDOWS


def home() -> Path:
    """The folder that holds every installation and download."""
    if chosen := os.environ.get("LOGITREE_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return Path(platformdirs.user_cache_dir("logitree", appauthor=False)).absolute()


def downloads() -> Path:
    """What has been fetched, from which an installation can be rebuilt with no network."""
    return home() / "downloads"


def system_name() -> str:
    return f"{sys.platform}-{platform.machine()}"


@dataclass(frozen=True)
class PackageSet:
    """The packages of one installation.

    `specs` are conda's version constraints. For some platforms `pins_folder` holds the exact
    packages, a line each: "subdir/file SHA-256 bytes". `wheels` are added to the installation's
    Python, and are pairs of a pip requirement and its wheel's SHA-256.
    """

    name: str
    specs: tuple[str, ...]
    pins_folder: Path
    wheels: tuple[tuple[str, str], ...] = ()

    @property
    def pins_file(self) -> Path:
        return self.pins_folder / f"{self.name}-{system_name()}.txt"

    @cached_property
    def pins(self) -> list[str]:
        return _read_pins(self.pins_file)

    @property
    def identity(self) -> str:
        """A name made from the contents, so that two versions of logitree can share a cache."""
        contents = [*(self.pins or self.specs), *(sha256 for _, sha256 in self.wheels)]
        digest = hashlib.sha256("\n".join(contents).encode()).hexdigest()
        return f"{self.name}-{digest[:10]}"

    @property
    def prefix(self) -> Path:
        return home() / self.identity

    @property
    def marker(self) -> Path:
        """A file that is written last, and holds the prefix as it was then."""
        return self.prefix / "logitree-complete"

    @property
    def moved_from(self) -> Path | None:
        """Where this was installed, if that is not here. R's files hold their own full paths."""
        recorded = self.marker.read_text(encoding="utf-8") if self.marker.exists() else ""
        if not recorded:
            return None
        try:
            return None if self.prefix.samefile(recorded) else Path(recorded)
        except OSError:
            return Path(recorded)

    @property
    def installed(self) -> bool:
        return self.marker.exists() and self.moved_from is None

    @property
    def _solution_file(self) -> Path:
        return downloads() / f"{self.identity}-{system_name()}.txt"

    def known_pins(self) -> list[str]:
        """The pins that come with logitree, or else those that were solved here, if any."""
        return self.pins or _read_pins(self._solution_file)

    def remember(self, pins: list[str]) -> None:
        downloads().mkdir(parents=True, exist_ok=True)
        with replacing(self._solution_file) as scratch:
            scratch.write_text("\n".join(pins), encoding="utf-8")


def _read_pins(file: Path) -> list[str]:
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    return [line for line in lines if not line.startswith("#")]


_PINS = Path(__file__).parent / "pins"
_R = ("r-base=4.5", "r-arm=1.14", "r-mass", "r-nnet", "r-lme4", "r-ordinal", "r-cardata")

UNIX_RUNTIME = PackageSet("runtime", ("python=3.12", "rpy2=3.6", *_R), _PINS)
# For Windows, conda-forge's rpy2 stops at R 4.4 and does not load without Rtools, so rpy2's own
# wheel is used. The BLAS is the one that Linux gets, in place of the much larger MKL.
WINDOWS_RUNTIME = PackageSet(
    "runtime",
    ("python=3.12", "pip", "cffi", "packaging", "libblas * *openblas", *_R),
    _PINS,
    wheels=(
        (
            "rpy2-rinterface==3.6.7",
            "a715aa7423787419bada6ab731bc19fc1527b673bbc048285f7e1c5f76f5e320",
        ),
    ),
)
RUNTIME = WINDOWS_RUNTIME if WINDOWS else UNIX_RUNTIME


def python_of(prefix: Path) -> Path:
    return prefix / "python.exe" if WINDOWS else prefix / "bin" / "python"


def program_folders(prefix: Path) -> list[Path]:
    """Where an installation keeps its programs and, on Windows, the DLLs that they need."""
    if WINDOWS:
        return [prefix, prefix / "Library" / "bin", prefix / "lib" / "R" / "bin" / "x64"]
    return [prefix / "bin"]


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
